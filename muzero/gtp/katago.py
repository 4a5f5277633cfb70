"""KataGo as an agent, under the training rules: area scoring, positional superko and no suicide."""

import os
import re
import shutil
from pathlib import Path

from muzero.errors import UserError, suggest_name
from muzero.gtp.client import GtpAgent
from muzero.storage import expand_user_path

_MISSING_MESSAGE = (
    "KataGo is not installed. Get it with `conda install -c conda-forge katago` or `brew install katago`."
)
# The directories in which conda-forge and Homebrew install networks, relative to the installation prefix.
_NETWORK_DIRECTORIES = "etc/conda/test-files", "share/katago"
_CONFIG_OVERRIDES = """koRule=POSITIONAL scoringRule=AREA taxRule=NONE multiStoneSuicideLegal=false hasButton=false
    whiteHandicapBonus=0 friendlyPassOk=false allowResignation=false resignThreshold=-1 resignConsecTurns=1
    ponderingEnabled=false numSearchThreads=1 numEigenThreadsPerModel=1 chosenMoveTemperature=0
    chosenMoveTemperatureEarly=0 nnCacheSizePowerOfTwo=14 nnMutexPoolSizePowerOfTwo=8 logAllGTPCommunication=false
    logSearchInfo=false logToStderr=false startupPrintMessageToStderr=false defaultBoardSize=9"""


def create_katago_agent(spec: str) -> GtpAgent:
    """Return the agent `katago:SPEC`, where `spec` has the form NETWORK@VISITS."""
    match = re.fullmatch(r"(.+)@([1-9][0-9]{0,6})", spec)
    if not match:
        raise UserError(f"'katago:{spec}' needs a network and its visits, as in katago:g170-b6c96@1.")
    network_name, visits = match.groups()
    executable = shutil.which("katago")
    if not executable:
        raise UserError(_MISSING_MESSAGE)
    base_command = [executable, "gtp", "-model", str(_find_network(network_name, Path(executable)))]
    base_overrides = [*_CONFIG_OVERRIDES.split(), f"maxVisits={visits}"]

    def make_command_line(seed: int) -> list[str]:
        overrides = ",".join([*base_overrides, f"searchRandSeed={seed}", f"nnRandSeed={seed}"])
        return [*base_command, "-config", os.devnull, "-override-config", overrides]

    return GtpAgent(make_command_line, max_envs=8, quiet=True)


def _find_network(name: str, executable: Path) -> Path:
    """Return the network `name`: a path, or a unique prefix of the name of a file that is installed with KataGo."""
    if expand_user_path(name).is_file():
        return expand_user_path(name).absolute()
    installation_prefix = executable.resolve().parents[1]
    installed_networks = {
        path.name: path
        for directory in _NETWORK_DIRECTORIES
        for path in (installation_prefix / directory).rglob("*-b*.bin.gz")
    }
    matching_paths = [path for file_name, path in installed_networks.items() if file_name.startswith(name)]
    if len(matching_paths) != 1:
        advice = f" {suggest_name(name, installed_networks)}" if installed_networks else ""
        raise UserError(
            f"the network '{name}' must be a file or the prefix of exactly one network that is installed with KataGo, "
            f"but it matches {len(matching_paths)}.{advice}"
        )
    return matching_paths[0]
