"""Both ends of the serial protocol, fed with noise."""

import random
import shutil
import subprocess

import pytest

from kit.checks import require_programs
from kit.frame_fuzzer import fuzz_frames
from microdeploy.device.protocol import Kind, Reply, ReplyParser, encode_request
from microdeploy.resources import TEMPLATES


def test_the_firmwares_parser_survives_any_stream(tmp_path):
    require_programs("gcc")
    counts = fuzz_frames(tmp_path, 5000)
    assert min(counts[kind] for kind in ("done", "damaged", "refused", "restarted")) > 100


def test_the_fuzzer_finds_a_check_that_wraps_round(tmp_path):
    require_programs("gcc")
    source = shutil.copytree(TEMPLATES / "apps", tmp_path / "apps") / "microdeploy_session.c"
    check = "offset > size || length > size - offset"
    source.write_text(source.read_text().replace(check, "offset + length > size"))
    with pytest.raises(subprocess.CalledProcessError, match="3000"):
        fuzz_frames(tmp_path, 3000, sources=source.parent)


def test_the_hosts_parser_takes_no_damaged_reply_for_whole():
    chance = random.Random(0)
    for _ in range(500):
        payloads = [chance.randbytes(chance.randrange(30)) for _ in range(3)]
        frames = [encode_request(Kind.DONE, n, payload=p) for n, p in enumerate(payloads)]
        bent = bytearray(frames[1])
        bent[chance.randrange(len(bent))] ^= 1 << chance.randrange(8)
        stream, parser, replies = b"\xa5".join([frames[0], bent, frames[2]]), ReplyParser(), []
        step = chance.randrange(1, 40)
        for start in range(0, len(stream), step):
            replies += parser.feed(stream[start : start + step])
        whole = [reply for reply in replies if reply.kind == Kind.DONE]
        assert whole == [Reply(Kind.DONE, n, payloads[n]) for n in (0, 2)]
