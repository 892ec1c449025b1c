"""Finds the processes that a command started, however they detach.

A command is marked by lowering its limit on file locks, which Linux records but no longer
enforces. Every descendant inherits the limit, through `setsid`, `env -i` and `su` too, and no
process in a container can raise a hard limit again. The scripts use bash builtins only, since an
image need not have `ps` and an agent may have replaced it.
"""

AGENT_MARK = 65535

#: Marks a command as the agent's, keeping a lower soft limit that marks it for its own timeout.
AS_AGENT = f"{{ ulimit -Hx {AGENT_MARK} || ulimit -x {AGENT_MARK}; }} 2>/dev/null; "

#: This condition for `find_marked` selects the agent's processes.
OF_AGENT = f'$hard != unlimited && $hard -le {AGENT_MARK} && $hard != "$own_hard"'


def as_command(mark: int) -> str:
    return f"ulimit -Sx {mark} 2>/dev/null; "


def of_command(mark: int) -> str:
    return f"$soft == {mark}"


def find_marked(condition: str) -> str:
    """Return bash whose `find_marked` fills the array `marked` with living processes."""
    return f"""
own_hard=$(ulimit -Hx) own_cgroup=$(</proc/self/cgroup)
find_marked() {{
    marked=()
    for process in /proc/[0-9]*; do
        [[ $(<$process/limits) =~ 'file locks'\\ +([a-z0-9]+)\\ +([a-z0-9]+) ]] || continue
        soft=${{BASH_REMATCH[1]}} hard=${{BASH_REMATCH[2]}}
        [[ {condition} && $(<$process/cgroup) == "$own_cgroup" ]] || continue
        [[ $(<$process/status) == *'(zombie)'*Threads:?1$'\\n'* ]] || marked+=(${{process#/proc/}})
    done 2>/dev/null
}}
"""


def kill_marked(condition: str) -> str:
    """Return bash that kills the marked processes, and fails if one survives."""
    # With everything else stopped, nothing can fork its way past the search. That is done only
    # in a PID namespace of our own, where "everything" is this container.
    return f"""{find_marked(condition)}
if [[ $(</proc/1/cgroup) == "$own_cgroup" ]]; then
    kill -STOP -1 2>/dev/null
    trap 'kill -CONT -1 2>/dev/null' EXIT
fi
while find_marked; ((${{#marked[@]}})); do
    kill -KILL "${{marked[@]}}" 2>/dev/null
    ((SECONDS < 5)) || exit 1
done
"""
