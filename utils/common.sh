# shellcheck shell=bash
# Logging, quoting and path helpers for all recipe scripts.

log_info() { printf '%s %s\n' "$(date +%H:%M:%S)" "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 2
}

# quote_arguments ARGUMENT...: prints them as one shell-quoted line. Unlike printf %q, it does not escape Chinese.
quote_arguments() {
    local word line='' escaped_quote="'\"'\"'"
    for word in "$@"; do
        case $word in
            '' | *[!A-Za-z0-9_./:=,+@%-]*) word=\'${word//\'/$escaped_quote}\' ;;
        esac
        line="$line $word"
    done
    printf '%s\n' "${line# }"
}

# get_absolute_path PATH: prints PATH as an absolute path. Symbolic links are resolved if it is a directory.
get_absolute_path() {
    # shellcheck disable=SC2088  # The shell does not expand a tilde inside quotes and after --option=.
    case $1 in
        '~/'*) get_absolute_path "$HOME/${1:2}" ;;
        *) if [ -d "$1" ]; then
            (CDPATH='' cd -P -- "$1" && pwd)
        elif [ "${1#/}" = "$1" ]; then
            printf '%s\n' "$PWD/$1"
        else
            printf '%s\n' "$1"
        fi ;;
    esac
}

# find_closest_match WORD CANDIDATE...: prints the candidate with the smallest edit distance to WORD.
find_closest_match() {
    LC_ALL=C awk '
        function min(a, b) { return a < b ? a : b }
        function distance(a, b,    i, j, d) {
            for (i = 0; i <= length(a); i++)
                for (j = 0; j <= length(b); j++)
                    d[i, j] = i * j == 0 ? i + j : min(min(d[i - 1, j], d[i, j - 1]) + 1,
                        d[i - 1, j - 1] + (substr(a, i, 1) != substr(b, j, 1)))
            return d[length(a), length(b)]
        }
        BEGIN {
            best = ARGV[2]
            for (k = 3; k < ARGC; k++)
                if (distance(ARGV[1], ARGV[k]) < distance(ARGV[1], best)) best = ARGV[k]
            print best
        }' "$@"
}
