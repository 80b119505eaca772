"""A grid whose cells report on their process. It imports little, so its workers start at once."""

import os

from dpgen.evaluation.studies.cells import Findings


class ToyGrid:
    def run(self, cell, scratch):
        if cell.variant == "fatal":
            os._exit(9)
        if cell.variant == "fatal once" and not (mark := scratch / "died").exists():
            mark.touch()
            os._exit(9)
        return Findings([{"process": os.getpid(), "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}])
