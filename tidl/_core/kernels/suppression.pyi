from tidl._core.exec.kernel import Kernel

class Suppression(Kernel):
    def __init__(
        self, count: int, classes: int, limit: int, overlap: float, floor: float
    ) -> None: ...

class PerClass(Suppression):
    def __init__(
        self,
        count: int,
        classes: int,
        limit: int,
        overlap: float,
        floor: float,
        /,
        *,
        images: int,
        rows: int,
        has_floor: bool,
        is_wide: bool,
    ) -> None: ...

class Detections(Suppression):
    def __init__(
        self,
        count: int,
        classes: int,
        limit: int,
        overlap: float,
        floor: float,
        /,
        *,
        columns: int,
        detections: int,
        per_box: int,
        by_class: bool,
    ) -> None: ...
