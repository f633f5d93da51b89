"""From a photo to what a model finds in it."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from tidl.backends.options import BACKENDS, Backends, Options
from tidl.backends.udl.interface import UDLBundle
from tidl.formats.loading import load
from tidl.formats.metadata import names_in_order
from tidl.graph.errors import require
from tidl.graph.network import Network
from tidl.graph.recipe import Postprocessing, Preprocessing
from tidl.graph.tensor import Array
from tidl.runtime.futures import Future
from tidl.runtime.outputs import Outputs
from tidl.runtime.session import Session, planner_like
from tidl.vision.box_layouts import UserFunction
from tidl.vision.decoding import Decoder
from tidl.vision.images import Photo, read_photo
from tidl.vision.labels import Labels, read_labels
from tidl.vision.preprocessing import past_quantizing, prepared
from tidl.vision.read_ahead import ReadAhead
from tidl.vision.recipes import with_postprocessing, with_recipe
from tidl.vision.results import Kind, Prediction
from tidl.vision.sources import Frame, Sources

_BEFORE = {*(each.name for each in fields(Preprocessing)), "std", "imagenet"}
_AFTER = {each.name for each in fields(Postprocessing)}


class Predictor:
    """A model with its preprocessing, decoding and labels. Any number of threads may share one.

    What the file records needs no setting. Keywords that are not described here are `Session`'s.

    Args:
        model: A network, a path or a file's bytes.
        labels: A list, a mapping of class numbers, or a file.
        preprocessing: Replaces the model's own recipe.
        postprocessing: Likewise. It may also be a function of the outputs.
        **settings: `tidl run`'s flags. Each changes one field of the two recipes.
    """

    def __init__(
        self,
        model: Network | str | os.PathLike[str] | bytes,
        *,
        labels: Iterable[str] | Mapping[int, str] | str | os.PathLike[str] | None = None,
        preprocessing: Preprocessing | None = None,
        postprocessing: Postprocessing | UserFunction | None = None,
        devices: int | None = None,
        threads: int | None = None,
        options: Options = (),
        udl: UDLBundle | None = None,
        backends: Backends = BACKENDS,
        **settings: Any,
    ) -> None:
        if unknown := sorted(settings.keys() - _BEFORE - _AFTER):
            known = ", ".join(sorted(_BEFORE | _AFTER))
            raise TypeError(f"Predictor has no setting {unknown[0]!r}; it has {known}")
        function = postprocessing if callable(postprocessing) else None
        if not isinstance(preprocessing, Preprocessing | None):
            raise TypeError("preprocessing= takes a Preprocessing")
        if not function and not isinstance(postprocessing, Postprocessing | None):
            raise TypeError("postprocessing= takes a Postprocessing or a function")
        network = model if isinstance(model, Network) else load(model)
        before = {name: x for name, x in settings.items() if name in _BEFORE}
        if preprocessing or before:
            network = replace(network, preprocessing=preprocessing or network.preprocessing)
            network = with_recipe(network, **before)
        if isinstance(postprocessing, Postprocessing):
            network = replace(network, postprocessing=postprocessing)
        after = {name: x for name, x in settings.items() if name in _AFTER}
        self._decoder = Decoder(with_postprocessing(network, **after), _labels(labels), function)
        self._decoder.warn_if_undecided()
        self._network = self._decoder.model
        self._head = self._decoder.sparse_head()
        running, self._stored = past_quantizing(
            self._head.trunk if self._head else self._decoder.network
        )
        self._session = Session(running, devices, threads, options, udl, backends)

    @property
    def network(self) -> Network:
        """With the labels and the recipes in use, which `tidl.save` keeps."""
        return self._network

    @property
    def kind(self) -> Kind:
        """What its predictions hold."""
        return self._decoder.kind

    def __call__(self, photo: Photo, *, order: str = "BGR") -> Prediction:
        """Predict on the calling thread. `order` is that of an array's channels."""
        return self._run(_frame(photo, order))

    def stream(
        self,
        source: str | os.PathLike[str] | int | Iterable[Photo],
        *,
        newest: bool = False,
        order: str = "BGR",
        same_thread: bool = False,
    ) -> Generator[Prediction, None, None]:
        """Predict on a video, a folder, a camera, a URL or any photos, in order.

        With `newest`, frames that come while the caller or the model is busy are dropped.
        `same_thread` is for a source that only the caller's thread may read.
        """
        require(not (newest and same_thread), "newest=True needs a thread; drop same_thread=True")
        if isinstance(source, int | str | os.PathLike):
            name = f"camera:{source}" if isinstance(source, int) else os.fspath(source)
            sources = Sources([name], self._network, {})
            self._network = sources.network
            frames = sources.frames() if Path(name).is_dir() else sources.frames(None)
        else:
            is_one = isinstance(source, bytes) or (
                isinstance(source, np.ndarray) and source.ndim < 4
            )
            require(not is_one, "stream takes several photos; give it a list, or call the model")
            frames = (_frame(x, order, index) for index, x in enumerate(source))
        return self._stream(frames, newest, same_thread)

    def submit(self, photo: Photo, *, order: str = "BGR", block: bool = True) -> Future[Prediction]:
        """Prepare a photo now, and queue it as `Session.submit` does, for asyncio to await."""
        frame = _frame(photo, order)
        running = self._session.submit(self._inputs(frame), block=block)
        future: Future[Prediction] = Future()

        def finish(_: object) -> None:
            if running.cancelled():
                future.cancel()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._decoded(running.result(), frame))
                except BaseException as error:
                    future.set_exception(error)

        future.add_done_callback(lambda _: running.cancel())
        running.add_done_callback(finish)
        return future

    def close(self) -> None:
        """Join the session's threads. Closing twice is harmless."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _inputs(self, frame: Frame) -> tuple[Array, ...]:
        if frame.image is None:
            return tuple(map(self._stored.quantize, frame.arrays)) if self._stored else frame.arrays
        # Only now, since a model that is given arrays needs no recipe.
        if self._network.preprocessing is None:
            self._network = with_recipe(self._network)
        return (prepared(frame.image, self._network, stored=self._stored),)

    def _run(self, frame: Frame) -> Prediction:
        return self._decoded(self._session.run(self._inputs(frame)), frame)

    def _decoded(self, outputs: Outputs, frame: Frame) -> Prediction:
        if self._head is None:
            return self._decoder.decode(outputs, frame, self._network)
        plan = planner_like(self._session)
        passing, whole = self._head.passing(outputs, plan), partial(self._head.whole, outputs, plan)
        return self._decoder.decode(passing, frame, self._network, whole)

    def _stream(
        self, frames: Generator[Frame], newest: bool, same_thread: bool = False
    ) -> Generator[Prediction, None, None]:
        in_flight: deque[Frame] = deque()
        source = frames if same_thread else ReadAhead(frames, newest)

        def feeds() -> Iterator[tuple[Array, ...]]:
            for frame in source:
                in_flight.append(frame)
                yield self._inputs(frame)

        with closing(source):
            if newest:
                # Frames queued at the devices would grow old. One at a time has all the cores.
                yield from map(self._run, source)
                return
            # Named, so that it outlives the loop: its reader may wait for the source to close.
            results = self._session.stream(feeds(), same_thread=same_thread)
            for outputs in results:
                yield self._decoded(outputs, in_flight.popleft())


def stream_frames(
    predictor: Predictor, frames: Generator[Frame], newest: bool
) -> Generator[Prediction, None, None]:
    """`Predictor.stream` on what `Sources` reads, which may be arrays as well as photos."""
    return predictor._stream(frames, newest)


def _frame(photo: Photo, order: str, index: int | None = None) -> Frame:
    image = read_photo(photo, order)
    if isinstance(photo, np.ndarray) and np.may_share_memory(image, photo):
        # The result carries the photo, and the caller may fill its array again.
        image = image.copy()
    return Frame(Path(photo) if isinstance(photo, str | os.PathLike) else None, index, image=image)


def _labels(
    given: Iterable[str] | Mapping[int, str] | str | os.PathLike[str] | None,
) -> Labels | None:
    if given is None or isinstance(given, str | os.PathLike):
        return None if given is None else read_labels(given)
    names = names_in_order(dict(given)) if isinstance(given, Mapping) else tuple(given)
    require(
        all(isinstance(x, str) for x in names), "labels= takes a file, or a list of class names"
    )
    return Labels(tuple(map(str, names)), {})
