# shellcheck shell=bash disable=SC2154
# The report, in Markdown, from the checks' results and logs.

# first_value FILE PATTERN: what follows PATTERN on the first line that starts with it.
first_value() {
  local line
  [[ -r $1 ]] && while read -r line; do
    [[ ! $line =~ ^$2(.*) ]] || { echo "${BASH_REMATCH[1]//\"/}" && return; }
  done <"$1"
  echo unknown
}

describe_machine() {
  local name text
  printf -- '- Date: %(%F %T %Z)T\n' -1
  echo "- Node: $HOSTNAME, $(first_value /etc/os-release PRETTY_NAME=), $(uname -srm), as user $EUID"
  echo "- CPU: $(first_value /proc/cpuinfo 'model name[^:]*: '), $(env -u OMP_NUM_THREADS nproc) core(s) for this job"
  echo "- Memory: $(first_value /proc/meminfo 'MemTotal: *')"
  while IFS=$'\t' read -r _ name text; do echo "- $name: $text"; done <"$bundle/share/about.tsv"
  for name in "${!CUDA_@}" "${!SYMMAP_@}" "${!LIBOMPTARGET_@}"; do echo "- Setting: $name=${!name}"; done
}

# quote TEXT: all of it, or both ends of a long one.
quote() {
  local text=$1
  ((${#text} <= 12000)) || text=${text:0:6000}$'\n[...]\n'${text: -6000}
  printf '\n~~~~text\n%s\n~~~~\n' "$text"
}

summary() {
  local name
  local -A count=([passed]=0 [FAILED]=0 [SKIPPED]=0)
  for name in "${names[@]}"; do count[${results[$name]}]=$((count[${results[$name]}] + 1)); done
  echo "${count[passed]} passed, ${count[FAILED]} failed and ${count[SKIPPED]} skipped, of ${#names[@]} checks, in $SECONDS s."
  [[ ${results[gpu]} != FAILED || $gpus == *$'GPU 0\t'* ]] || echo "NO GPU WAS FOUND. Run this where \`nvidia-smi -L\` lists one."
  [[ $gpus != *"Stand-in GPU"* ]] || echo "THE DRIVER IS THE STAND-IN: nothing ran on a GPU, and the times mean nothing."
  [[ -z $quick ]] || echo "This is a quick run, in tiny sizes."
}

# Has bench/report make its table from the checks that passed. A quick run has only the examples' own timings.
tabulate() {
  local name timings=''
  for name in "${names[@]}"; do
    [[ ${results[$name]} != passed || ($name != bench-* && -z $quick) ]] || timings+=${outputs[$name]}$'\n'
  done
  [[ $timings == *$'time\t'* ]] || return 0
  printf 'about\tdevice\tgpu\n%s' "$timings" >"$work/results.tsv"
  timeout --signal=KILL 5 symmap-bench-report "$work/results.tsv" "$work" 2>"$work/report.md"
}

print_report() {
  local name line
  printf '# symmap acceptance test\n\n%s\n\n## The machine\n\n%s\n' "$(summary)" "$machine"
  [[ -z $gpus ]] || while read -r line; do echo "- ${line/$'\t'/: }"; done <<<"$gpus"
  [[ -z ${outputs[doctor]:-} ]] || { printf '\n## symmap doctor\n' && quote "${outputs[doctor]}"; }

  printf '\n## Checks\n\n| Check | Result | Seconds | Why |\n|---|---|--:|---|\n'
  for name in "${names[@]}"; do echo "| $name | ${results[$name]} | ${times[$name]:-} | ${reasons[$name]} |"; done

  [[ ! -f $work/report.md ]] || while read -r line; do
    case $line in
      '# '*) printf '\n## Benchmarks\n\nPEs that share a GPU take turns on it, so figures from one GPU tell little of two.\n' ;;
      '#'*) echo "#$line" ;;
      '!['* | '- Figures from'*) ;;
      *) echo "$line" ;;
    esac
  done <"$work/report.md"

  for name in "${logs_to_show[@]}"; do
    printf '\n## Log of %s\n\n    %s\n' "$name" "${commands[$name]}"
    quote "${outputs[$name]}"
  done
}
