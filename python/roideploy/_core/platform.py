"""What differs between Linux and Windows. No other file asks which it is."""

import contextlib
import ctypes
import errno
import glob
import mmap
import os
import platform
import re
import shutil
import signal
import stat
import sys
from collections.abc import Callable
from pathlib import Path

IS_WINDOWS = sys.platform == "win32"
RUNS_TRITON = not IS_WINDOWS
# In a file's name, as a class of a regular expression.
FORBIDDEN_LETTERS = r'\x00-\x1f/\\<>:"|?*' if IS_WINDOWS else r"\x00-\x1f/\\"
_DEVICES = r"(?i)(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?"


def library_name(name: str) -> str:
    return f"{name}.dll" if IS_WINDOWS else f"lib{name}.so"


def nvidia_library_name(name: str, major: int | str) -> str:
    if not IS_WINDOWS:
        return f"lib{name}.so.{major}"
    return {"cuda": "nvcuda.dll", "nvinfer": f"nvinfer_{major}.dll"}.get(
        name, f"{name}64_{major}.dll"
    )


def load_nvidia_library(name: str, major: int) -> ctypes.CDLL:
    """On Windows it is also sought on the PATH, where NVIDIA's installers put it."""
    return ctypes.CDLL(nvidia_library_name(name, major), winmode=0)


def why_name_is_forbidden(name: str) -> str | None:
    """Windows would refuse it, or write to a device, a hidden stream or another name."""
    if not IS_WINDOWS:
        return None
    if letter := re.search(f"[{FORBIDDEN_LETTERS}]", name):
        return f"Windows allows no {letter[0]!r} in a name"
    if re.fullmatch(_DEVICES, name):
        return f"to Windows, {name} is a device"
    return "Windows drops a dot or a space at a name's end" if name.endswith((".", " ")) else None


def matching_paths(path: str) -> list[str]:
    """Windows' shells leave * and ? to the program."""
    if not IS_WINDOWS or {"*", "?"}.isdisjoint(os.path.splitdrive(path)[1]):
        return [path]
    return sorted(glob.glob(path.replace("[", "[[]"))) or [path]


def cache_folder() -> Path:
    """Where roideploy keeps what it can work out again."""
    return cache_home() / "roideploy"


if sys.platform == "win32":
    import winreg

    STOP_SIGNALS = (signal.SIGTERM, signal.SIGBREAK)
    ERASE_LINE = f"\r{' ' * 79}\r"  # an old console knows no escapes
    PRIVATE_FOLDER = 0o777  # with 0o700, a file that leaves it would still admit only its owner

    def usable_cores() -> int:
        return os.cpu_count() or 1

    def processor_name() -> str:
        key = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as opened:
            return str(winreg.QueryValueEx(opened, "ProcessorNameString")[0]).strip()

    def cache_home() -> Path:
        return Path(os.environ.get("LOCALAPPDATA") or Path.home())

    def font_folders() -> list[Path]:
        own = cache_home() / "Microsoft/Windows/Fonts"
        return [own, Path(os.environ.get("WINDIR", "C:/Windows"), "Fonts")]

    def is_closed_pipe(error: BaseException) -> bool:
        """Of an error from writing to the standard output."""
        return isinstance(error, OSError) and error.errno in (errno.EPIPE, errno.EINVAL)

    def is_held_open(path: Path) -> bool:
        """Whether any program has it open, which keeps it from being replaced."""
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateFileW.restype = ctypes.c_void_p
        to_delete, unshared, existing, also_a_folder = 0x10000, 0, 3, 0x2000000
        handle = kernel.CreateFileW(
            str(path), to_delete, unshared, None, existing, also_a_folder, None
        )
        if handle == ctypes.c_void_p(-1).value:
            return ctypes.get_last_error() == 32  # ERROR_SHARING_VIOLATION
        kernel.CloseHandle(ctypes.c_void_p(handle))
        return False

    def copy_rights(source: Path, target: Path) -> None:
        """Its list of who may do what."""
        security, size = ctypes.WinDLL("advapi32"), ctypes.c_ulong()
        rights = 4  # DACL_SECURITY_INFORMATION
        security.GetFileSecurityW(str(source), rights, None, 0, ctypes.byref(size))
        found = ctypes.create_string_buffer(size.value)
        # A drive with FAT has no such lists.
        if security.GetFileSecurityW(str(source), rights, found, size, ctypes.byref(size)):
            security.SetFileSecurityW(str(target), rights, found)

    def keep_as_private_as(source: os.stat_result, target: Path) -> None:
        """On Windows, a new file has the rights of its folder, as any copy has."""

    def advise_huge_pages(start: int, size: int) -> None:
        pass

    def trim_heap() -> None:
        pass

    def was_forked() -> bool:
        return False

    def around_fork(before: Callable[[], None], in_child: Callable[[], None]) -> None:
        pass

else:
    STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    ERASE_LINE = "\r\x1b[K"
    PRIVATE_FOLDER = 0o700
    _LIBC = ctypes.CDLL(None)

    def usable_cores() -> int:
        return len(os.sched_getaffinity(0))

    def processor_name() -> str:
        named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"))
        return named[1] if named else platform.machine()

    def cache_home() -> Path:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")

    def font_folders() -> list[Path]:
        home = os.path.expanduser("~")
        shared = os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share"
        roots = [os.environ.get("XDG_DATA_HOME") or f"{home}/.local/share", *shared.split(":")]
        return [Path(home, ".fonts"), *(Path(root, "fonts") for root in roots)]

    def is_closed_pipe(error: BaseException) -> bool:
        return isinstance(error, OSError) and error.errno == errno.EPIPE

    def is_held_open(path: Path) -> bool:
        return False

    def copy_rights(source: Path, target: Path) -> None:
        """Its owner and its mode."""
        with contextlib.suppress(PermissionError):
            os.chown(target, source.stat().st_uid, source.stat().st_gid)
        shutil.copymode(source, target)

    def keep_as_private_as(source: os.stat_result, target: Path) -> None:
        """Takes all rights from those who may not read the source."""
        own = target.stat()
        others_read = source.st_mode & stat.S_IROTH
        group_reads = source.st_mode & stat.S_IRGRP if own.st_gid == source.st_gid else others_read
        barred = (0 if group_reads else stat.S_IRWXG) | (0 if others_read else stat.S_IRWXO)
        if own.st_mode & barred:
            target.chmod(own.st_mode & ~barred)

    def advise_huge_pages(start: int, size: int) -> None:
        """It is only advice, so a refusal is no error."""
        _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)

    def trim_heap() -> None:
        """glibc keeps the gaps that tensors leave in it."""
        if trim := getattr(_LIBC, "malloc_trim", None):
            trim(0)

    def was_forked() -> bool:
        forked_with_no_exec = 0x40  # among the flags of a process
        try:
            fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return False
        return bool(int(fields[6]) & forked_with_no_exec)

    def around_fork(before: Callable[[], None], in_child: Callable[[], None]) -> None:
        os.register_at_fork(before=before, after_in_child=in_child)
