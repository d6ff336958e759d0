"""Files and folders of tensors: where each tensor lies, and the header of a new file.

The formats' own libraries read and write only whole tensors or files. To stream in bounded memory,
fastops reads and writes the values itself.
"""
