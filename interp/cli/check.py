"""`interp check`."""

from dataclasses import asdict

from interp.cli.flags import add_flags, given
from interp.cli.main import Parser
from interp.errors import InterpError
from interp.workbench.models import ModelSettings


def main(command: str, words: list[str]) -> None:
    parser = Parser(command)
    add_flags(parser, "model", ModelSettings)
    parser.add_argument("--json", action="store_true", help="Print one JSON object instead of lines.")
    arguments = parser.parse_args(words)

    from interp.runs.record import to_json
    from interp.wording import counted, excerpt
    from interp.workbench.check import FAILED, PASSED, machine, outcomes

    def show(line: str) -> None:
        if not arguments.json:
            print(line, flush=True)

    model = ModelSettings.build(given(arguments, ModelSettings)).open()
    about, found = machine(model), []
    show("\n".join(f"{name:<14}{value}" for name, value in about.items()) + "\n")
    for outcome in outcomes(model):
        found.append(outcome)
        if outcome.status == PASSED:
            cost = f"{outcome.seconds:5.1f} s {outcome.peak_gib:5.1f} GiB"
            show(f"{outcome.status:<9}{cost}  {outcome.check}: {excerpt(outcome.detail, 70)}")
        else:
            show(f"{outcome.status:<28}{outcome.check}: {outcome.detail}")
    failed = [outcome.check for outcome in found if outcome.status == FAILED]
    if arguments.json:
        print(to_json({"machine": about, "checks": list(map(asdict, found)), "passed": not failed}))
    if failed:
        raise InterpError(
            f"{counted(len(failed), 'check')} failed: {'; '.join(failed)}. Unless its message names a fix, put all "
            "of this output in a bug report."
        )
    show("\nNo check failed.")
