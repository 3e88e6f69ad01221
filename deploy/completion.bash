# shellcheck shell=bash
# Completes from the program's own help, so it knows every option.
_pmuagent() {
  local word=${COMP_WORDS[COMP_CWORD]} commands='record report top stat trace daemon plan list doctor selftest' command=record choices
  [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *' -- '* ]] && return
  [[ " $commands " == *" ${COMP_WORDS[1]} "* ]] && command=${COMP_WORDS[1]}
  case ${COMP_WORDS[COMP_CWORD - 1]} in
    --format) choices='text folded json' ;;
    --sort) choices='comm pid tid cgroup cpu dso symbol srcline data cacheline waker' ;;
    -M | --metrics) choices='topdown topdown1 ipc cache_miss_rate cache_mpki branch_miss_rate branch_mpki' ;;
    -e | --events) choices='cycles instructions cache-misses branch-misses cpu-clock page-faults context-switches' ;;
    *)
      if [[ $word == -* ]]; then
        choices=$("${COMP_WORDS[0]}" "$command" --help | grep -oE -- '--[a-z][a-z-]+' | sort -u)
      elif ((COMP_CWORD == 1)); then
        choices=$commands
      fi
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "${choices:-}" -- "$word")
}
complete -o default -F _pmuagent pmuagent
