"""The OpenCL back end. Only its modules import pyopencl, and only a call that needs it imports them."""
