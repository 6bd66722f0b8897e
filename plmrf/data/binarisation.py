"""Binarise a dataset by one rule, which is decided while it is read."""

from collections.abc import Callable, Iterator

import numpy as np

from plmrf.core.arrays import Mask, Pixels
from plmrf.data.decoding import Decoder
from plmrf.data.raw_batch import RawBatch
from plmrf.data.rule import BinarisationRule, parse_training_rule, select_rule
from plmrf.data.rule_checks import RuleChecker
from plmrf.data.values import ValueSummary


class RuleChangedError(Exception):
    """A late batch changed the rule by which earlier batches were binarised. The rule is final now."""


class Binariser:
    """Decides the rule during the first pass. The result depends on neither the order nor the size of the batches."""

    def __init__(
        self,
        decoder: Decoder,
        read_batches: Callable[[], Iterator[RawBatch]],
        read_labels: Callable[[], Iterator[RawBatch]] | None = None,
    ) -> None:
        """`read_labels` yields the values as --foreground would see them, for messages."""
        self._decoder = decoder
        self._config = decoder.config
        self._read_batches = read_batches
        self._read_labels = read_labels or read_batches
        self._training = parse_training_rule(self._config.training)
        self._is_final = False
        self._reset_rule()

    def determine_rule(self) -> BinarisationRule:
        for batch in self._read_batches():
            self._add_batch(batch)
        self._finish_first_pass()
        return self.rule

    def binarise_batches(self) -> Iterator[tuple[RawBatch, Pixels]]:
        """Yield each batch with its pixels. At the end of the first pass this may raise `RuleChangedError`."""
        if not self._is_final:
            self._reset_rule()
        is_stale, previous_rule = False, None
        for batch in self._read_batches():
            is_one = None if self._is_final else self._add_batch(batch)
            is_stale |= previous_rule not in (None, self.rule)
            previous_rule = self.rule
            if is_stale or self.values.nan_count:
                continue
            if is_one is None:
                is_one = self.rule.binarise_values(batch.values)
            if self._config.invert:
                is_one = ~is_one
            if (observed := batch.observed) is not None:
                is_one = is_one & observed
            yield batch, np.ascontiguousarray(is_one).view(np.uint8)
        if not self._is_final:
            self._finish_first_pass()
        if is_stale:
            raise RuleChangedError

    def _reset_rule(self) -> None:
        self.values = ValueSummary(self._decoder.get_image_name)
        self.rule = select_rule(self.values, self._config, self._training)
        self._has_foreground = False

    def _add_batch(self, batch: RawBatch) -> Mask | None:
        """Update the rule. Return where the batch is 1, if that is known without another pass."""
        two_levels = self.values.add_batch(batch)
        self.rule = select_rule(self.values, self._config, self._training)
        if self._config.foreground and not self._has_foreground:
            self._has_foreground = bool(self.rule.binarise_values(batch.select_observed_values()).any())
        if two_levels is None:
            return None
        levels = np.array([two_levels.low, two_levels.high], np.result_type(batch.values.dtype, 1.0))
        return two_levels.is_high if self.rule.binarise_values(levels).tolist() == [False, True] else None

    def _finish_first_pass(self) -> None:
        RuleChecker(
            decoder=self._decoder,
            values=self.values,
            rule=self.rule,
            training=self._training,
            has_foreground=self._has_foreground,
            read_labels=self._read_labels,
        ).check_rule()
        self._is_final = True
