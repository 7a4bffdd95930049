"""Trains a small digit classifier with Keras, and writes it as an int8 TensorFlow Lite model.

Needs: pip install tensorflow-cpu scikit-learn
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
HELD_OUT = 200


def network() -> keras.Model:
    image = keras.Input((8, 8, 1), batch_size=None, name="image")
    x = layers.Conv2D(12, 3, padding="same", activation="relu")(image)
    x = layers.DepthwiseConv2D(3, padding="same", activation="relu")(x)
    x = layers.Conv2D(16, 1, activation="relu")(x)
    x = layers.Flatten()(layers.AveragePooling2D(2)(x))
    return keras.Model(image, layers.Dense(10, activation="softmax", name="digit")(x))


def to_int8(model: keras.Model, calibration: np.ndarray) -> bytes:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in calibration)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def main() -> None:
    keras.utils.set_random_seed(0)
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = (digits.images[order, :, :, None] / 16).astype(np.float32)
    labels = digits.target[order]

    model = network()
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(images[HELD_OUT:], labels[HELD_OUT:], epochs=30, verbose=0)
    _, accuracy = model.evaluate(images[:HELD_OUT], labels[:HELD_OUT], verbose=0)
    print(f"Float accuracy on {HELD_OUT} held-out images: {accuracy:.1%}")

    (HERE / "digits.tflite").write_bytes(to_int8(model, images[HELD_OUT : HELD_OUT + 300]))
    np.savez_compressed(HERE / "held_out.npz", image=images[:HELD_OUT], labels=labels[:HELD_OUT])


if __name__ == "__main__":
    main()
