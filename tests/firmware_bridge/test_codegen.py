"""The generated C, compiled by gcc, on the other side of the wire."""

import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from firmware_bridge.links.framing import SlipFraming
from firmware_bridge.native.codegen import firmware_sources
from firmware_bridge.native.messages import Messages


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_generated_c_reads_our_commands_and_we_read_its_feedback(tmp_path):
    for name, text in firmware_sources().items():
        (tmp_path / name).write_text(text)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I."]
    subprocess.run(
        ["gcc", *flags, Path(__file__).with_name("firmware.c"), "hil.c", "-lm"], cwd=tmp_path, check=True
    )

    rng, framing, messages = random.Random(1), SlipFraming(), Messages(3)
    commands = [(rng.uniform(-2000, 2000), rng.uniform(0, 2)) for _ in range(500)]
    stream = b""
    for counter, values in enumerate(commands):
        frame_id, data = messages.command.pack((*values, 1), counter)
        corrupt = framing.encode(frame_id, bytes([data[0] ^ 1]) + data[1:])
        stream += rng.randbytes(rng.randint(0, 300)) + corrupt + 2 * framing.encode(frame_id, data)
    answer = subprocess.run([tmp_path / "a.out"], input=stream, capture_output=True, check=True).stdout

    echoed = [messages.motion.unpack(data) for _, data in framing.decode(answer)]
    assert np.array(echoed) == pytest.approx(np.array(commands), abs=0.004)
    assert framing.garbled == 0
