"""An experiment: its paths and its step graph."""

from functools import cached_property

from istp_cli.pipeline.graph import StepGraph
from istp_cli.pipeline.paths import ExperimentPaths


class Experiment(ExperimentPaths):
    """An experiment directory, with the graph of the steps that write to it. See `ExperimentPaths` for arguments."""

    @cached_property
    def graph(self) -> StepGraph:
        return StepGraph(self)
