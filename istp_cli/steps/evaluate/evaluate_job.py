"""One of stage 6's parallel jobs, which fill the cache that the final `istp eval` reads.

Every result is computed under a lock, by the first process that needs it. So a job waits only for a process that is
running, and the jobs may run in any order, at once or one after another.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial

from istp_cli.evaluation.runner import ScoringTask, score_systems
from istp_cli.evaluation.system import EvaluationSplit, System
from istp_cli.pipeline.sharding import Job
from istp_cli.steps.evaluate.plan import EvaluationPlan
from istp_cli.steps.tokenizer.select_round import run_validation_steps

PROBE_TASKS = (ScoringTask.CONTENT_PROBE, ScoringTask.PROSODY_PROBE, ScoringTask.SPEAKER_PROBE)


def run_evaluation_job(plan: EvaluationPlan, job: Job) -> None:
    """Compute the part of `plan`'s expensive work that is assigned to `job`, in dependency order."""
    for features in plan.perturbed_features.values():
        features.dump_features(job)
    if plan.experiment.valid_sets:
        run_validation_steps(plan.experiment, job.select_items(plan.rounds))

    # With no systems, PNMI computes only the alignments, and the speaker probe only its two references.
    shared_tasks: list[Callable[[], object]] = [
        partial(_fill_cache, plan, [], split, [task])
        for task in (ScoringTask.PNMI, ScoringTask.SPEAKER_PROBE)
        for split in plan.splits
    ]
    shared_tasks += [partial(plan.load_recognized_phones, name) for name in plan.decoded_sets]
    # Reversed, since the first jobs get the most rounds and systems.
    for run_task in Job(job.total + 1 - job.number, job.total).select_items(shared_tasks):
        run_task()

    # Taking each job's lock waits for a running job, and writes the shards of one that has not started.
    for features, number in itertools.product(plan.perturbed_features.values(), range(1, job.total + 1)):
        features.dump_features(Job(number, job.total))
    system_loaders = [cache(load_system) for load_system in plan.get_system_loaders()]
    for load_system in job.select_items(system_loaders):
        load_system()

    assigned_pairs = job.select_items(list(itertools.product(range(len(plan.splits)), system_loaders)))
    # One call for each language, so that its probes train in parallel on this job's cores.
    for split_index, pairs in itertools.groupby(assigned_pairs, key=lambda pair: pair[0]):
        _fill_cache(plan, [load_system() for _, load_system in pairs], plan.splits[split_index], PROBE_TASKS)


def _fill_cache(
    plan: EvaluationPlan, systems: Sequence[System], split: EvaluationSplit, tasks: Collection[ScoringTask]
) -> None:
    score_systems(systems, [split], plan.experiment.config, plan.cache, tasks, plan.main_sets)
