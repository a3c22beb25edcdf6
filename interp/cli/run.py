"""`interp run`."""

from interp.cli.flags import add_flags, add_output_flags, given
from interp.cli.main import Parser
from interp.errors import InterpError
from interp.workbench.models import EditSettings, ModelSettings


def main(command: str, words: list[str]) -> None:
    parser = Parser(command)
    parser.add_argument("recipe", metavar="RECIPE", help="A TOML file, or a bundled recipe such as demo.")
    parser.add_argument(
        "--dry-run", action="store_true", help="Check everything and state the cost; load no weights."
    )
    parser.add_argument("--workers", type=int, metavar="N", help="Start N local Dask workers, one a GPU.")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="Use the workers of a running Dask scheduler.")
    parser.add_argument("--seed", help="Replace the recipe's seed.")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="[STEP.]KEY=VALUE",
        help="Replace a setting. May be repeated.",
    )
    add_flags(parser, "replace the recipe's model", ModelSettings)
    add_flags(parser, "edits", EditSettings)
    add_output_flags(parser, "Default: runs/ and the recipe's name. The same command resumes it.")
    arguments = parser.parse_args(words)
    if (bad := next((text for text in arguments.set if "=" not in text), None)) is not None:
        raise InterpError(f"--set takes KEY=VALUE, such as heads.n_trials=20, not {bad!r}.")
    settings = given(arguments, ModelSettings) | given(arguments, EditSettings)
    trust_remote_code = settings.pop("trust_remote_code", False)
    settings |= dict(text.split("=", 1) for text in arguments.set)
    if arguments.seed is not None:
        settings["seed"] = arguments.seed

    from interp.cli import show
    from interp.runs.record import to_json
    from interp.workbench.recipes.running import run_recipe

    with show.working():
        how = {
            name: getattr(arguments, name) for name in ("out", "dry_run", "workers", "scheduler", "overwrite")
        }
        run = run_recipe(arguments.recipe, settings=settings, trust_remote_code=trust_remote_code, **how)
    if arguments.json:
        results = {name: show.as_object(result) for name, result in run.items()}
        print(to_json({"out": str(run.path), "steps": run.table, "results": results}))
    elif arguments.dry_run:
        show.print_table(run.table.drop(columns="reason"))
        for row in run.table[run.table.reason != ""].itertuples():
            show.print_note(f"The step {row.step!r} is not reused as it stands: {row.reason}.")
        units, read, written = (run.table[column].sum() for column in ("units", "tokens", "new_tokens"))
        print(
            f"The recipe is sound: {units:,} units, up to {read:,} tokens to read and {written:,} to decode."
        )
    else:
        for result in run.values():
            show.print_result(result)
            print()
        print(f"Report: {run.path / 'report.html'}\nBrowse: interp app --runs {run.path}")
