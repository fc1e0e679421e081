"""Files as NumPy and safetensors write them go in, and those libraries read what comes out."""

import os
import pickle
import subprocess

import numpy as np
import safetensors.numpy


def hotfuse(*arguments):
    return subprocess.run([os.environ["CLI"], "run", *arguments], capture_output=True, text=True)


def copied(argument, out="out.npy"):
    ran = hotfuse("y = x", argument, "--out", out)
    assert ran.returncode == 0, (argument, ran.stderr)
    if out.endswith(".safetensors"):
        return safetensors.numpy.load_file(out)["y"]
    return np.load(out)["y"] if out.endswith(".npz") else np.load(out)


def same(found, expected):
    np.testing.assert_array_equal(found, expected.astype(expected.dtype.newbyteorder("=")), strict=True)


def refused(argument, part):
    ran = hotfuse("y = x", argument)
    assert ran.returncode == 1 and part in ran.stderr, (argument, ran.returncode, ran.stderr)


values = np.random.default_rng(0).uniform(0, 100, (2, 3, 1, 5))
for dtype in ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]:
    x = (values > 50 if dtype == "?" else values).astype(dtype)
    np.save("x.npy", x)
    for out in ["out.npy", "out.npz", "out.safetensors"]:
        same(copied("x=x.npy", out), x)
    np.save("x.npy", np.asfortranarray(x.astype(">" + dtype)))
    same(copied("x=x.npy"), x)

x = values.astype("f4")
for version in [(1, 0), (2, 0), (3, 0)]:
    with open("données = 1.NPY", "wb") as file:
        np.lib.format.write_array(file, x, version)
    same(copied("x=données = 1.NPY", "OUT.NPY"), x)

for edge in [np.array(2.5), np.zeros((0, 3), "f2"), np.zeros((3, 0), "i4", order="F"), np.arange(3)]:
    np.save("x.npy", edge)
    for out in ["out.npy", "out.npz", "out.safetensors"]:
        same(copied("x=x.npy", out), edge)

others = {"complex": np.ones(2, "c8"), "objects": np.array([{}]), "words": np.array(["a"])}
for save in [np.savez, np.savez_compressed]:
    save("lr=0.1.npz", x=np.asfortranarray(x), **others)
    same(copied("lr=0.1.npz"), x)
    same(copied("x=lr=0.1.npz"), x)
np.savez("unnamed.npz", x)
same(copied("x=unnamed.npz"), x)
refused("unnamed.npz", "`arr_0`")

for lacking, name in [
    ("c8", "complex64"),
    ("U3", "string"),
    ("O", "pickled"),
]:
    np.save("x.npy", np.zeros(2, lacking))
    refused("x=x.npy", name)
    np.savez("x.npz", x=np.zeros(2, lacking))
    refused("x.npz", name)
np.save("x.npy", np.zeros(2, [("a", "f4"), ("b", "i4")]))
refused("x=x.npy", "structured")
safetensors.numpy.save_file({"x": np.zeros(2, "c8")}, "x.safetensors")
refused("x.safetensors", "C64")
with open("x.npy", "wb") as file:
    pickle.dump(x, file)
refused("x=x.npy", "pickled")
