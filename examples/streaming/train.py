"""Trains a GRU that tells a slow vibration from a fast one, and exports it one step at a time.

Needs: pip install tensorflow-cpu
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

HERE = Path(__file__).parent
UNITS = 8
# In radians a sample, for the classes 0 and 1.
SPEEDS = np.array([0.3, 1.1])
SEGMENT = 40


def recordings(random: np.random.Generator, count: int, segments: int) -> tuple[np.ndarray, ...]:
    """Noisy sines whose speed may change after each segment, and the class of every sample."""
    labels = random.integers(0, 2, (count, segments)).repeat(SEGMENT, axis=1)
    phases = SPEEDS[labels].cumsum(axis=1) + random.uniform(0, 2 * np.pi, (count, 1))
    signal = np.sin(phases) + random.normal(0, 0.05, phases.shape)
    return signal[..., None].astype(np.float32), labels


class Streaming(tf.Module):
    """One step of the GRU. The variable becomes the model's state."""

    def __init__(self, gru: layers.GRU, head: layers.Dense) -> None:
        self.gru_weights, self.head_weights = gru.get_weights(), head.get_weights()
        self.state = tf.Variable(tf.zeros((1, UNITS)))

    @tf.function(input_signature=[tf.TensorSpec((1, 1), name="reading")])
    def step(self, reading: tf.Tensor) -> dict[str, tf.Tensor]:
        kernel, recurrent, biases = map(tf.constant, self.gru_weights)
        state = self.state.read_value()
        new = tf.split(reading @ kernel + biases[0], 3, axis=1)
        old = tf.split(state @ recurrent + biases[1], 3, axis=1)
        keep, reset = tf.sigmoid(new[0] + old[0]), tf.sigmoid(new[1] + old[1])
        state = keep * state + (1 - keep) * tf.tanh(new[2] + reset * old[2])
        self.state.assign(state)
        weights, bias = map(tf.constant, self.head_weights)
        return {"fast": tf.sigmoid(state @ weights + bias)}


def to_tflite(streaming: Streaming) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(streaming, folder, signatures=streaming.step)
        return tf.lite.TFLiteConverter.from_saved_model(folder).convert()


def main() -> None:
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    gru, head = layers.GRU(UNITS, return_sequences=True), layers.Dense(1, activation="sigmoid")
    model = keras.Sequential([keras.Input((None, 1)), gru, head])
    model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy")
    signals, labels = recordings(random, 512, 2)
    model.fit(signals, labels[..., None], epochs=15, verbose=0)

    signals, labels = recordings(random, 1, 6)
    accuracy = np.mean((model.predict(signals, verbose=0)[..., 0] > 0.5) == labels)
    print(f"Accuracy on a new recording of {labels.size} samples: {accuracy:.1%}")

    (HERE / "vibration.tflite").write_bytes(to_tflite(Streaming(gru, head)))
    np.savez_compressed(HERE / "recording.npz", reading=signals[0], labels=labels[0])


if __name__ == "__main__":
    main()
