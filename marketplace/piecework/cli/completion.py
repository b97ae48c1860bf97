"""The command that teaches a shell this tool's commands and flags."""

import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that makes a shell's Tab key complete.

    Put the line for your shell in ~/.bashrc, in ~/.zshrc after compinit, or in
    ~/.config/fish/config.fish.

    \b
    Examples:
      eval "$(piecework completion bash)"
      eval "$(piecework completion zsh)"
      piecework completion fish | source
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    program = "piecework"
    root = click.get_current_context().find_root().command
    click.echo(kind(root, {}, program, f"_{program.upper()}_COMPLETE").source())
