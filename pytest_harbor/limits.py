"""Size limits on what is read from tasks and containers. docs/tasks.md lists them."""

MIB = 1 << 20

TASK_TOML_BYTES = 1 * MIB
INSTRUCTION_BYTES = 16 * MIB
SCRIPT_BYTES = 16 * MIB
REWARD_BYTES = 1 * MIB

#: A longer log keeps its start and its last `LOG_TAIL_BYTES`.
LOG_BYTES = 64 * MIB
LOG_TAIL_BYTES = 1 * MIB

#: For one folder of logs, or all artifacts of one step.
DOWNLOAD_BYTES = 2048 * MIB
DOWNLOAD_FILES = 100_000

#: A clean copy is made of at most this much that the agent wrote.
SNAPSHOT_BYTES = 16 * 1024 * MIB

#: A container may have this many processes and threads, so a fork bomb cannot starve its host.
PROCESSES = 8192

#: For the request of one model call, and for its reply.
MODEL_CALL_BYTES = 64 * MIB
#: The connections that one trial may have open to the gateway. Further ones wait.
MODEL_CONNECTIONS = 256
#: Later model calls of a step are made and counted, but not recorded.
RECORDING_BYTES = 256 * MIB
