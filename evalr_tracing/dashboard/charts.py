"""The geometry of one metric's time series chart. Coordinates are percentages of the plot area."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil, floor
from statistics import median
from typing import NamedTuple, Self

from evalr_tracing._model.scores import EPOCH
from evalr_tracing.queries import Filter, Summary
from evalr_tracing.queries.formatting import format_timestamp

_MAX_BUCKETS = 48
_MINUTE_BUCKETS = [timedelta(minutes=minutes) for minutes in (1, 5)]
_HOUR_BUCKETS = [timedelta(hours=hours) for hours in (1, 3, 6, 24, 7 * 24, 30 * 24)]
_MAX_RAW_SCORES = 250_000  # above this, use only buckets that the hourly totals can serve


@dataclass(frozen=True, slots=True)
class Timeline:
    """The buckets that all the charts of a page share."""

    start: datetime
    bucket: timedelta
    count: int

    @classmethod
    def from_filter(
        cls, score_filter: Filter, extent: tuple[datetime, datetime], score_count: int
    ) -> Self:
        """Cover the intersection of the filter's time range and the store's `extent`."""
        first, last = extent
        first = max(score_filter.since or first, first)
        last = min(score_filter.until - timedelta.resolution, last) if score_filter.until else last
        sizes = _HOUR_BUCKETS if score_count > _MAX_RAW_SCORES else _MINUTE_BUCKETS + _HOUR_BUCKETS
        fitting = (size for size in sizes if last - first <= size * _MAX_BUCKETS)
        bucket = next(fitting, timedelta(days=365))
        start = first - (first - EPOCH) % bucket
        return cls(start, bucket, max(1, (last - start) // bucket + 1))

    def get_x(self, start: datetime) -> float:
        """Return the x coordinate of the centre of the bucket that begins at `start`."""
        return round(100 * ((start - self.start) / self.bucket + 0.5) / self.count, 2)

    def narrow_filters(self, start: datetime, filters: dict[str, str]) -> dict[str, str]:
        """Restrict the query parameters `filters` to the bucket that begins at `start`."""
        end = start + self.bucket
        bucket_range = {"since": format_timestamp(start), "until": format_timestamp(end)}
        is_edge = {
            "since": start == self.start,
            "until": end == self.start + self.bucket * self.count,
        }
        # The period may begin or end inside a bucket at the edge.
        return filters | {
            k: v for k, v in bucket_range.items() if not (is_edge[k] and k in filters)
        }

    def get_ticks(self) -> list[tuple[float, str]]:
        extent = self.bucket * self.count
        if extent <= timedelta(days=1):
            time_format = "%H:%M"
        elif self.bucket < timedelta(days=1):
            time_format = "%b %d %H:%M"
        else:
            time_format = "%b %d" if extent < timedelta(days=300) else "%b %Y"
        starts = (
            self.start + self.bucket * n for n in sorted({0, self.count // 2, self.count - 1})
        )
        return [(self.get_x(start), start.strftime(time_format)) for start in starts]


class Point(NamedTuple):
    summary: Summary
    start: datetime
    x: float
    y: float | None
    relative_count: float  # as a fraction of the largest bucket's count


class Chart:
    """The pass rate with its interval. Scores that neither pass nor fail show their mean."""

    def __init__(self, total: Summary, buckets: Sequence[Summary], timeline: Timeline) -> None:
        self.total, self.timeline = total, timeline
        self.is_rate = total.pass_rate is not None
        values = [bucket.pass_rate if self.is_rate else bucket.mean for bucket in buckets]
        defined_values = [value for value in values if value is not None]
        if self.is_rate:
            # Use the median, so that one small bucket's wide interval does not set the scale.
            lows = [bucket.interval[0] for bucket in buckets if bucket.interval]
            lowest = min([*defined_values, median(lows)]) if lows else 0
            self._bottom, self._top = next((b for b in (0.8, 0.5) if lowest > b + 0.05), 0.0), 1
        else:
            self._bottom, self._top = (
                floor(min([0, *defined_values])),
                ceil(max([1, *defined_values])),
            )
        self.has_line = bool(defined_values)
        self.max_count = max((bucket.count for bucket in buckets), default=0)
        self.points = [
            Point(
                bucket,
                bucket.start,
                timeline.get_x(bucket.start),
                None if value is None else self._get_y(value),
                bucket.count / self.max_count,
            )
            for bucket, value in zip(buckets, values, strict=True)
            if bucket.start
        ]

    def get_grid_lines(self) -> list[tuple[float, str]]:
        values = (self._top, (self._top + self._bottom) / 2, self._bottom)
        return [(self._get_y(v), format(v, ".0%" if self.is_rate else ".3g")) for v in values]

    def build_line_path(self) -> str:
        return "".join(
            "M" + " ".join(f"{p.x},{p.y}" for p in segment) for segment in self._split_segments()
        )

    def build_band_path(self) -> str:
        shapes = []
        for segment in self._split_segments():
            bounds = [(p.x, *map(self._get_y, i)) for p in segment if (i := p.summary.interval)]
            outline = [f"{x},{high}" for x, _, high in bounds]
            outline += [f"{x},{low}" for x, low, _ in reversed(bounds)]
            shapes += [f"M{' '.join(outline)}Z"] if outline else []
        return "".join(shapes)

    def get_end_points(self) -> list[Point]:
        """Return the last point of each segment, which makes isolated buckets visible."""
        return [segment[-1] for segment in self._split_segments()]

    def _split_segments(self) -> Iterator[list[Point]]:
        """Split the points wherever a bucket has no value."""
        segment: list[Point] = []
        for point in (point for point in self.points if point.y is not None):
            if segment and point.start - segment[-1].start > self.timeline.bucket:
                yield segment
                segment = []
            segment.append(point)
        if segment:
            yield segment

    def _get_y(self, value: float) -> float:
        return round(100 * min(1, (self._top - value) / (self._top - self._bottom)), 2)
