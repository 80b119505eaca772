"""A copy of a finished run, to hand on."""

import shutil
import tempfile
from pathlib import Path

from dpgen._errors import InputError, OptionError, quote
from dpgen._files import check_sha256, check_unused, make_folder, reading
from dpgen.release._folder import MANIFEST, enclosing_run, read_manifest


def copy_run(run: Path, out: Path) -> None:
    """Only what the run itself wrote: a file put there later, or changed, may be private."""
    check_unused(out)
    if enclosing := enclosing_run(out):
        raise OptionError("out", f"{out} lies inside the run {enclosing}.")
    with reading(run / MANIFEST):
        hashes = dict(read_manifest(run)["sha256"])
    present = {path.relative_to(run).as_posix(): path for path in run.rglob("*") if path.is_file()}
    for name, recorded in hashes.items():
        if name not in present:
            raise InputError(f"{run} has lost {quote(name)}.")
        check_sha256(present[name], recorded)
    make_folder(out.parent)
    with tempfile.TemporaryDirectory(".partial", ".", out.parent) as scratch:
        whole = Path(scratch, "run")
        for name in [*hashes, MANIFEST]:
            (whole / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(present[name], whole / name)
        whole.replace(out)
