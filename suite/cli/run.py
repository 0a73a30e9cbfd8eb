"""`approxbench run`: pytest, with an output directory and plots enabled by default."""

from collections.abc import Sequence

from ..flags import DEFAULT_OUTPUT_DIRECTORY, FLAGS
from ..plugin.root_directory import run_pytest
from ..shell import format_command


def run_specs(arguments: Sequence[str]) -> int:
    """Run pytest with `arguments`, adding the `approx-` prefix to each flag in `FLAGS`."""
    pytest_arguments = [
        "--quiet",
        "-papproxbench.suite.plugin",  # PYTEST_DISABLE_PLUGIN_AUTOLOAD may be set
        f"--approx-command={format_command(['approxbench', 'run', *arguments])}",
        f"--approx-out={DEFAULT_OUTPUT_DIRECTORY}",
        *([] if "--no-plots" in arguments else ["--approx-plots"]),
    ]
    remaining = (argument for argument in arguments if argument != "--no-plots")
    for argument in remaining:
        option, equals, value = argument.partition("=")
        name = option.removeprefix("--").removeprefix("approx-")
        if option.startswith("--") and name in FLAGS:
            if "metavar" in FLAGS[name] and not equals:
                value = next(remaining, "")
            # Without `=`, pytest would treat a value that is an existing path as a test path.
            argument = f"--approx-{name}={value}" if value else f"--approx-{name}"
        pytest_arguments.append(argument)
    return run_pytest(pytest_arguments)
