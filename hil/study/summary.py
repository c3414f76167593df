"""Means and confidence intervals over the seeds that have finished."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from math import nan, sqrt
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

from hil.study.plan import Study, Variant
from hil.study.results import Results
from hil.study.trial import Outcome, Result
from hil.training.excess import worst_epoch

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """A mean with Student's interval, which needs two values."""

    mean: float = nan
    low: float = nan
    high: float = nan

    @classmethod
    def of(cls, given: Iterable[float | None]) -> "Estimate":
        values = [value for value in given if value is not None]
        if len(values) < 2:
            return cls(*values)
        mean, count = fmean(values), len(values)
        half = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * stdev(values) / sqrt(count)
        return cls(mean, mean - half, mean + half)


def _improvement(outcomes: Iterable[Outcome]) -> Estimate:
    """A failed seed counts as no improvement. Leaving it out would flatter an unreliable variant."""
    return Estimate.of(outcome.improvement or 0.0 for outcome in outcomes)


@dataclass(frozen=True)
class VariantSummary:
    name: str
    seeds: int
    seeds_planned: int
    published: float | None
    improvement: Estimate
    improvements: list[float | None]
    checkpoints: dict[float, Estimate]
    worst_epoch_excess: Estimate
    worst_epoch_excess_with_rest: Estimate
    extra_loss: Estimate
    interventions: int
    plant_hours: float
    cpu_s: float
    failures: list[str]


def finished(variant: Variant, results: Results) -> dict[int, Result]:
    return {job.seed: result for job in variant.jobs if (result := results.get(job))}


def summarise_variant(variant: Variant, results: Results) -> VariantSummary:
    by_seed = finished(variant, results)
    done = list(by_seed.values())
    hours = sorted({hours for result in done for hours in result.checkpoints})
    return VariantSummary(
        name=variant.name,
        seeds=len(done),
        seeds_planned=len(variant.jobs),
        published=variant.published,
        improvement=_improvement(result.final for result in done),
        improvements=[result.final.improvement for result in done],
        checkpoints={h: _improvement(r.checkpoints.get(h, Outcome()) for r in done) for h in hours},
        worst_epoch_excess=Estimate.of(worst_epoch(result.epochs) for result in done),
        worst_epoch_excess_with_rest=Estimate.of(worst_epoch(r.epochs, with_rest=True) for r in done),
        extra_loss=Estimate.of(result.final.extra_loss for result in done),
        interventions=sum(result.final.interventions for result in done),
        plant_hours=Estimate.of(result.plant_hours or None for result in done).mean,
        cpu_s=Estimate.of(result.cpu_s for result in done).mean,
        failures=[f"seed {seed}: {r.final.failure}" for seed, r in by_seed.items() if r.final.failure],
    )


@dataclass(frozen=True)
class Summary:
    study: str
    train_trace: str
    test_trace: str
    complete: bool
    best_constant: float | None
    variants: list[VariantSummary]

    def figures(self) -> dict[str, Any]:
        return asdict(self)


def summarise(study: Study, results: Results) -> Summary:
    constant = results.get(study.constant)
    variants = [summarise_variant(variant, results) for variant in study.variants]
    return Summary(
        study=study.name,
        train_trace=study.constant.train.name,
        test_trace=study.constant.test.name,
        complete=all(variant.seeds == variant.seeds_planned for variant in variants),
        best_constant=constant.final.improvement if constant else None,
        variants=variants,
    )
