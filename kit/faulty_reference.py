"""A stand-in for TFLite Micro that misbehaves as `FAULT` in the environment says."""

import os
from dataclasses import replace

from microdeploy.validate.references import tflite_micro


def run(job):
    fault = os.environ["FAULT"]
    os.write(1, b"noise from native code\n")
    if fault == "abort":
        os.abort()
    if fault == "abort on a positive start" and any(s[0].flat[0] > 0 for s in job.samples):
        os.abort()
    expected = tflite_micro.run(job)
    flipped = {"far off": 64, "one step off": 1}.get(fault, 0)
    return replace(expected, outputs=[[a ^ flipped for a in row] for row in expected.outputs])
