"""Takes a chunked xarray dataset with gaps to a rolling anomaly, packed as int16 for netCDF."""

import dask.array as da
import numpy as np
import xarray as xr

import fastops

DAYS, LATITUDES, LONGITUDES = 3650, 24, 48
WINDOW, MIN_DAYS = 31, 16
SCALE, FILL = 0.001, -32768


def observations():
    """Ten years of daily temperatures, a fifth of them hidden by clouds."""
    random = da.random.default_rng(0)
    shape, chunks = (DAYS, LATITUDES, LONGITUDES), (1024, 12, 48)
    season = 10 * np.sin(2 * np.pi * np.arange(DAYS) / 365)[:, None, None]
    kelvin = (285 + season + random.normal(0, 3, shape, chunks=chunks)).astype(np.float32)
    kelvin = da.where(random.random(shape, chunks=chunks) < 0.2, np.nan, kelvin)
    days = np.datetime64("2015-01-01", "ns") + np.arange(DAYS) * np.timedelta64(1, "D")
    return xr.Dataset({"temperature": (("time", "lat", "lon"), kelvin)}, {"time": days})


@fastops.fuse(strict=True)
def packed_anomaly(x):
    """How far the last month lay from the mean of all time, which is the last axis."""
    anomaly = fastops.move_mean(x, WINDOW, MIN_DAYS) - np.nanmean(x, -1, keepdims=True)
    codes = np.clip(np.rint(anomaly / SCALE), FILL + 1, 32767)
    return np.where(np.isnan(anomaly), FILL, codes).astype(np.int16)


temperature = observations().temperature
packed = xr.apply_ufunc(
    packed_anomaly,
    temperature,
    input_core_dims=[["time"]],
    output_core_dims=[["time"]],
    dask="allowed",  # the function takes the dask array itself, so time may stay in chunks
).transpose(*temperature.dims)
packed.attrs = {"scale_factor": SCALE, "_FillValue": np.int16(FILL), "units": "K"}
print(f"still lazy: {packed.dtype}{list(packed.shape)} in {packed.data.npartitions} chunks")

# Decoded as a netCDF reader would, and beside xarray's own answer.
ours = xr.decode_cf(packed.to_dataset(name="anomaly")).anomaly.compute()
sample = temperature.isel(lat=[0, -1]).compute().astype(np.float64)
theirs = sample.rolling(time=WINDOW, min_periods=MIN_DAYS).mean() - sample.mean("time")
ours = ours.isel(lat=[0, -1])
print(f"same gaps: {bool((ours.isnull() == theirs.isnull()).all())}")
print(f"largest difference: {float(abs(ours - theirs).max()):.5f} K")
