"""`pausemesh demo`: runs each step on a temporary store, narrates it, and fails if one goes wrong."""

import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import click

from ...core.errors import innermost
from ..invocation import CommandFailed, wants_json
from ..ui.output import print_json

_STEP_SECONDS = 90


@click.command("demo")
def demo() -> None:
    """See a deletion undone, and a pause survive a crash.

    It runs the real hook and real servers in a temporary folder, and leaves your files and your store
    alone. With the a2a and ag-ui extras, it goes on to take one pause across MCP, AG-UI and A2A.
    """
    with tempfile.TemporaryDirectory(prefix="pausemesh-demo-", ignore_cleanup_errors=True) as home:
        passed, problem = anyio.run(_play, Path(home).resolve())
    if wants_json():
        print_json({"ok": problem is None, "passed": passed})
    if problem is not None:
        raise CommandFailed(f"The demo failed at step {len(passed) + 1}: {problem}")


async def _play(home: Path) -> tuple[list[str], str | None]:
    """Run the steps. Return the titles of those that passed, and what went wrong with the next one."""
    from .stage import Stage, StepFailed
    from .steps import STEPS, WITHOUT_EXTRAS, has_extras

    passed: list[str] = []
    async with AsyncExitStack() as stack:
        stage = Stage(home, await stack.enter_async_context(anyio.create_task_group()), quiet=wants_json())
        stack.callback(stage.close)
        for number, (title, step) in enumerate(STEPS, 1):
            stage.say(click.style(f"{number}. {title}", bold=True))
            try:
                with anyio.fail_after(_STEP_SECONDS):
                    await step(stage)
            except StepFailed as failure:
                return passed, str(failure)
            except TimeoutError:
                return passed, f"it did not finish in {_STEP_SECONDS} seconds."
            except BrokenPipeError:
                raise
            except Exception as error:
                return passed, f"{innermost(error)!r}. {stage.last_log_line()}"
            passed.append(title)
            stage.say()
        stage.say(click.style(f"All {len(passed)} steps passed.", fg="green", bold=True))
        if not has_extras():
            stage.say(WITHOUT_EXTRAS)
    return passed, None
