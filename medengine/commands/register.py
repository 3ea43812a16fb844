"""`medengine register`: the pipeline of that name, under a command of its own."""

from medengine.commands.terminal import print_result, start_engine
from medengine.errors import UsageError


def describe(values: dict[str, str]) -> dict[str, str]:
    return start_engine().describe("register", **values)


def main(values: dict[str, str]) -> int:
    job = start_engine().prepare("register", **values)
    if job.options.out is None:
        raise UsageError("out= is required, as in: medengine register fixed=F moving=M out=DIR")
    return print_result(job.run())
