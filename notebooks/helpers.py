"""What the notebooks share: where arrays go, and how calls are timed and compared."""

import timeit

import matplotlib.pyplot as plt
import numpy as np

import phikit as pk

put = pk.to_device if pk.has_gpu() else np.asarray
"""Moves an array to the GPU, if there is one."""


def seconds(function, *arguments, tries=7):
    """The best time of a call. A GPU only queues its work, so each try ends by waiting for it."""

    def call():
        result = function(*arguments)
        if isinstance(result, pk.DeviceArray):
            result[(0,) * result.ndim].item()

    return min(timeit.repeat(call, number=1, repeat=tries))


def bars(values, label, unit):
    _, axes = plt.subplots(figsize=(7, 0.9 + 0.45 * len(values)), layout="constrained")
    axes.bar_label(axes.barh(list(values), list(values.values())), fmt=f" %.3g{unit}")
    axes.set(xlabel=label, xmargin=0.15)
    axes.invert_yaxis()
    plt.show()
