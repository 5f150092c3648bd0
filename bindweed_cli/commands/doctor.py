import platform
import sys

import click

from bindweed_cli import __version__
from bindweed_cli.commands.console import print_json, print_table
from bindweed_cli.commands.installation import unloadable_code, versions_and_problems, working_devices
from bindweed_cli.commands.options import as_json


@click.command("doctor")
@as_json
def command(as_json: bool) -> None:
    """Load every command, and show versions, working devices and conflicts. Exits with 1 on a problem.

    \b
    Example:
      bindweed doctor
    """
    versions, problems = versions_and_problems()
    versions = {"bindweed": __version__, "python": platform.python_version(), "system": platform.platform(), **versions}
    can_run = all(versions[module] for module in ("numpy", "cv2", "onnxruntime", "PIL", "simplejpeg"))
    devices = working_devices() if can_run else {}
    absent_extras, broken = unloadable_code()
    problems += broken if can_run else []
    problems += filter(None, [devices.get("cpu")])
    if as_json:
        print_json(
            {
                "versions": versions,
                "devices": {name: {"works": not why, "reason": why} for name, why in devices.items()},
                "absent_extras": sorted(absent_extras),
                "problems": problems,
            }
        )
    else:
        print_table(
            ("package", "version"),
            [(name, version or "not available") for name, version in versions.items()],
            text_columns=2,
        )
        click.echo()
        print_table(("device", "state"), [(name, why or "works") for name, why in devices.items()], text_columns=2)
        if absent_extras:
            click.echo(f"\nThese extras are not installed: {', '.join(sorted(absent_extras))}. See docs/install.md.")
        click.echo("\n" + ("\n".join(f"Problem: {problem}" for problem in problems) or "No problems."))
    if problems:
        sys.exit(1)
