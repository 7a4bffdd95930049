"""Trains a network that wakes on "hello robot", on the voices of a speech synthesiser.

Needs espeak-ng on the PATH, and: pip install pymicro-features tensorflow-cpu
"""

import io
import subprocess
from pathlib import Path

import keras
import numpy as np
import soundfile
import soxr
import tensorflow as tf
from keras import layers
from pymicro_features import MicroFrontend

HERE = Path(__file__).parent
RATE, HOP, FRAMES, BANDS = 16000, 160, 120, 40
PHRASE = "hello robot"
OTHERS = """hello,robot,hello there,yellow rabbit,good morning,play some music,turn on the light,
what time is it,open the door,follow the road,a slow boat,thank you,how are you,stop,hello world,
my robot,tomorrow,set a timer,the weather today,one two three"""
VOICES = ["m1", "m2", "m3", "m4", "m7", "f1", "f2", "f3", "f4"]


def spoken(text: str, voice: str, speed: int, pitch: int) -> np.ndarray:
    command = ["espeak-ng", "--stdout", "-z", f"-v{voice}", f"-s{speed}", f"-p{pitch}", text]
    values, rate = soundfile.read(io.BytesIO(subprocess.check_output(command)))
    return soxr.resample(values, rate, RATE)


def scene(random: np.random.Generator, *parts: np.ndarray | float) -> np.ndarray:
    """Speech, and pauses in seconds, over noise."""
    sound = np.concatenate([x if np.ndim(x) else np.zeros(int(x * RATE)) for x in parts])
    noise = random.normal(0, 10 ** random.uniform(-4, -2.3), len(sound))
    return np.rint((sound * random.uniform(0.1, 0.8) + noise) * 32767).astype(np.int16)


def frames(sound: np.ndarray) -> np.ndarray:
    frontend, pieces = MicroFrontend(), sound[: len(sound) // HOP * HOP].reshape(-1, HOP)
    found = (frontend.process_samples(piece.tobytes()).features for piece in pieces)
    return np.array(list(filter(None, found)), np.float32)


def examples(random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Windows of features, and whether the phrase has just ended in each."""
    windows, labels = [], []
    for number in range(count):
        text = PHRASE if number % 3 == 0 else random.choice(OTHERS.split(","))
        voice = f"{random.choice(['en-gb', 'en-us'])}+{random.choice(VOICES)}"
        speech = spoken(text, voice, random.integers(150, 200), random.integers(30, 70))
        lead = random.uniform(0.5, 1.3)
        heard, end = frames(scene(random, lead, speech, 1.2)), lead * RATE / HOP + len(speech) / HOP
        for stop in range(FRAMES, len(heard), 5):
            # Next to the right moment, either answer will do.
            is_due, is_near = (text == PHRASE and abs(stop - end - 10) < most for most in (12, 30))
            if is_due or not is_near:
                windows.append(heard[stop - FRAMES : stop, :, None])
                labels.append(is_due)
    return np.array(windows), np.array(labels)


def to_int8(model: keras.Model, windows: np.ndarray) -> bytes:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([window[None]] for window in windows)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def main() -> None:
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    model = keras.Sequential(
        [
            keras.Input((FRAMES, BANDS, 1), name="features"),
            layers.AveragePooling2D((6, 2)),
            layers.Flatten(),
            layers.Dense(16, activation="relu"),
            layers.Dense(1, activation="sigmoid"),
        ]
    )
    model.compile("adam", "binary_crossentropy")
    windows, labels = examples(random, 450)
    model.fit(windows, labels, batch_size=128, epochs=12, verbose=0)
    (HERE / "hello_robot.tflite").write_bytes(to_int8(model, windows[::40]))

    windows, labels = examples(random, 60)
    wakes = model.predict(windows, verbose=0)[:, 0] > 0.5
    print(f"It wakes on {wakes[labels].mean():.1%} of new windows with the phrase,", end=" ")
    print(f"and on {wakes[~labels].mean():.1%} of those without.")

    # In a voice that training has not heard.
    other, phrase = (spoken(text, "en-us+m5", 175, 50) for text in ("hello there", PHRASE))
    soundfile.write(HERE / "recording.wav", scene(random, 0.5, other, 0.6, phrase, 0.5), RATE)


if __name__ == "__main__":
    main()
