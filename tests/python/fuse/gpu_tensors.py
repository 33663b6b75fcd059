"""A pytest plugin that runs the fuser's tests on a GPU.

Alone, it makes "cuda" the default device. With `-p on_gpu --simt=FILE` tensors stay on the CPU, and
each is copied to the emulator when keyrow takes it.
"""

import ctypes

import fusing
import torch

NAME = b"dlpack_exchange_api"


def pytest_configure(config):
    fusing.TEMPLATES = ("simt", "staged")
    if file := config.getoption("--simt", None):
        fusing.ON_EMULATOR = True
        cross_to_the_emulator(file)
    else:
        torch.set_default_device("cuda")


def cross_to_the_emulator(module_file):
    address, text, capsule = ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object
    unwrap = ctypes.PYFUNCTYPE(address, capsule, text)(("PyCapsule_GetPointer", ctypes.pythonapi))
    wrap = ctypes.PYFUNCTYPE(capsule, address, text, address)(("PyCapsule_New", ctypes.pythonapi))
    module = ctypes.CDLL(module_file)
    emulated = ctypes.CFUNCTYPE(address, address)(("keyrow_simt_exchange", module))
    real = unwrap(torch.Tensor.__dlpack_c_exchange_api__, NAME)
    torch.Tensor.__dlpack_c_exchange_api__ = wrap(emulated(real), NAME, None)

    def empty(*arguments, device=None, real=torch.empty, **options):
        if isinstance(device, int):  # keyrow asks for a result on the GPU of this number.
            module.keyrow_simt_expect_result()
            device = "cpu"
        return real(*arguments, device=device, **options)

    torch.empty = empty
