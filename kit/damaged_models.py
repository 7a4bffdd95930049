"""Judges what microdeploy makes of a damaged model."""

import hashlib
import io
import json
import os
import re
import resource
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from kit.bounds import out_of_bounds
from kit.native import run_natively
from microdeploy import cli
from microdeploy.frontend.unexplained import UNEXPLAINED
from microdeploy.metadata import Metadata
from microdeploy.validate.comparison import compare
from microdeploy.validate.references import RUNTIMES, Job, Referee
from microdeploy.validate.references.child import RefusedError
from microdeploy.validate.samples import random_samples

FAULTS = ("traceback", "crash", "hang", "bad C", "wrong result", "raw refusal", "stray output")
_AGREES, _UNJUDGED = "compiled, and agrees", "compiled, and no reference runs it"
_STALE = "compiled, and only TFLite Micro runs it, with a false shape for an output"
_MEMORY_BYTES = 8 * 2**30
_RUN_SECONDS = 5
# Of CPU time. Damage can make an input of many megabytes, which is slow to judge.
_COMPILE_SECONDS, _JUDGE_SECONDS = 20, 300
_TUNED_CPUS = ("cortex-m4", "cortex-m55", "cortex-m0", "rv32imac")
# How Python, NumPy, TVM and ONNX's C++ put things.
_RAW = re.compile(
    r"[a-z]Error\b|Traceback|Check failed|Assertion|\b(R|T|np|numpy|relax|tirx|tvm)\.\w|\.cc?:\d"
    r"|' object |object of type|index out of range|out of bounds for axis|values to unpack|zip\(\)"
    r"|cannot reshape|be broadcast|Python scalar|array\(|typestr|schema\(|ParseData"
)


def is_raw(refusal):
    """Whether it quotes a library's error, or admits to knowing no cause."""
    return UNEXPLAINED in refusal or bool(_RAW.search(refusal))


def _command(*arguments):
    said = io.StringIO()
    with redirect_stdout(said), redirect_stderr(said):
        return cli.run(list(map(str, arguments))), said.getvalue()


@contextmanager
def _native_output():
    """Collects what C++ prints, which Python's redirection does not see."""
    kept, lines = os.dup(2), []
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(kept, 2)
            os.close(kept)
            file.seek(0)
            lines += file.read().decode(errors="replace").splitlines()


def _digest(*parts):
    return hashlib.sha256(re.sub(r"(?s)/\*.*?\*/", "", "".join(parts)).encode()).hexdigest()[:16]


class Examiner:
    def __init__(self, folder, seen, end_after=lambda cpu_seconds: None):
        self.folder, self.library = folder, folder / "library"
        # The digests of the code, constants aside, that has been checked for its bounds.
        self.seen, self.end_after = seen, end_after
        self.results, self.referee = {}, Referee()

    def examine(self, model, flags=(), validate=False):
        """The outcome, what was said, and the digest of the code."""
        with _native_output() as printed:
            status, said = self._compile(model, "generic", flags)
        if status not in (0, 2):
            return "traceback", self._compile(model, "generic", [*flags, "-v"])[1], ""
        if printed:
            return "stray output", "\n".join(printed), ""
        if status:
            return "raw refusal" if is_raw(said) else "refused", said, ""
        paths = [self.library / "metadata.json", *self.library.glob("*/*.[ch]")]
        files = {path.name: path.read_text() for path in sorted(paths)}
        functions = json.loads(files["metadata.json"])["functions"]
        shapes = [(a["shape"], a["dtype"]) for f in functions for a in f["arguments"]]
        key = _digest(files["model.c"], files["model_layers.c"], str(shapes))
        if key not in self.seen:
            self.seen.add(key)
            if complaint := out_of_bounds(self.library):
                return "bad C", complaint, key
            cpu = _TUNED_CPUS[int(key, 16) % len(_TUNED_CPUS)]
            status, said = self._compile(model, cpu, [*flags, "-v"])
            if status:
                return "traceback", said, key
        return *self._judge(model, files, flags, validate), key

    def _compile(self, model, cpu, flags):
        shutil.rmtree(self.library, ignore_errors=True)
        # AddressSanitizer maps terabytes, so only the compiler is held to a limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, resource.RLIM_INFINITY))
        self.end_after(_COMPILE_SECONDS)
        result = _command(
            "compile", model, "--cpu", cpu, "--name=model", "-o", self.library, *flags
        )
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        self.end_after(_JUDGE_SECONDS)
        return result

    def _judge(self, model, files, flags, validate):
        """The quick comparison only acquits. `validate` has the last word on the rest."""
        metadata = Metadata.from_json(files["metadata.json"])
        samples = random_samples(metadata.inputs, 3, seed=0)
        ports = [(port.shape, port.dtype) for port in (*metadata.inputs, *metadata.outputs)]
        key = _digest(*(text for name, text in files.items() if name.endswith(".c")), str(ports))
        try:
            if key not in self.results:
                self.results[key] = run_natively(files, self.folder, samples, _RUN_SECONDS)
        except subprocess.TimeoutExpired:
            return "compiled to a loop that goes on", ""
        except subprocess.CalledProcessError as error:
            return "bad C", f"status {error.returncode}\n{error.stderr.decode()}"
        if not flags:
            job = Job(model, samples, len(metadata.outputs), outputs=metadata.outputs)
            results = self.results[key]
            outcome = self._acquittal(job, results)
            if outcome == _STALE or (outcome and not validate):
                return outcome, ""
        out = self.folder / "validated"
        shutil.rmtree(out, ignore_errors=True)
        status, said = _command("validate", model, "--board=host", "--samples=3", "-o", out, *flags)
        if status == 3 and "No reference can run" in said:
            return _UNJUDGED, ""
        return {0: _AGREES, 1: "wrong result"}.get(status, "traceback"), said

    def _acquittal(self, job, results):
        runtimes, failures = RUNTIMES[job.model.suffix[1:]], []
        for choice, runtime in enumerate(runtimes):
            try:
                expected = self.referee.ask(runtime, job)
            except RefusedError:
                failures.append(choice)
                continue
            found = [
                compare(mine, theirs, expected.tolerance.of_output(at))
                for pair in zip(results, expected.outputs, strict=True)
                for at, (mine, theirs) in enumerate(zip(*pair, strict=False))
            ]
            if not any(difference.wrong_elements for difference in found):
                return _AGREES if choice == 0 or failures else ""
            sizes = [[array.size for array in rows[0]] for rows in (results, expected.outputs)]
        if len(failures) == len(runtimes):
            return _UNJUDGED
        # TFLite Micro takes a stored shape on trust, and LiteRT is not there to correct it.
        return _STALE if failures == [1] and sizes[0] != sizes[1] else ""
