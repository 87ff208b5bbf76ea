"""libcufile itself, called by the C core, on a registered buffer of device memory."""

import ctypes
import os
from functools import cache

from hostagent.base.errors import Failure

from ..case import Unavailable
from ..gds import explain_refusal
from ..layout import window_bytes
from .native import Native

_OPAQUE_FD = 1


@cache
def _library() -> ctypes.CDLL:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        load_nvidia_dynamic_lib("cufile")  # finds it among pip's packages too
        return ctypes.CDLL("libcufile.so.0")
    except (ImportError, OSError, RuntimeError) as error:
        cause = f"libcufile does not load: {str(error).splitlines()[0]}."
        raise Unavailable(cause, "`hostagent doctor --check cufile` gives the fix.") from None


class Cufile(Native):
    def _allocate(self) -> None:
        assert self._device
        assignment, library = self._assignment, _library()
        self._descriptor, self._handle = os.open(assignment.path, assignment.open_flags), ctypes.c_void_p()
        description = (ctypes.c_uint64 * 3)(_OPAQUE_FD, self._descriptor, 0)
        if code := library.cuFileDriverOpen() or library.cuFileHandleRegister(ctypes.byref(self._handle), description):
            os.close(self._descriptor)
            raise Unavailable(*explain_refusal(code, assignment.place))
        self._window = self._device.allocate(window_bytes(assignment.case))
        self._base = ctypes.c_void_p(self._window.address)
        if code := library.cuFileBufRegister(self._base, ctypes.c_size_t(self._window.size), 0):
            raise Failure(
                f"cuFile cannot register {self._window.size >> 20} MiB (error {code}).", "Give fewer --threads."
            )
        transfer = library.cuFileWrite if self._job.write else library.cuFileRead
        self._job.buffers, self._job.cufile_handle = self._window.address, self._handle
        self._job.cufile_transfer, self._job.stamp = ctypes.cast(transfer, ctypes.c_void_p), False
        self.data_path = "gds" if assignment.strict else "cufile-compat"

    def close(self) -> None:
        _library().cuFileBufDeregister(self._base)
        _library().cuFileHandleDeregister(self._handle)
        os.close(self._descriptor)
