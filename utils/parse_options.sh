# shellcheck shell=bash
# Source this to read `--name value` and `--name=value` into the variables of the same names.
#
# The caller sets $options (the names), each one's default, and $usage. An option whose default is true or false is
# a flag. One named in $repeatable_options concatenates its values; for the others the last value is used.

# shellcheck source=utils/common.sh
. "${BASH_SOURCE[0]%/*}/common.sh"

given_options=' '

is_option_given() { [[ $given_options == *" $1 "* ]]; }

parse_options() {
    local name value
    while [ $# -gt 0 ]; do
        case $1 in
            -h | --help) printf '%s\n' "${usage:?}" && exit 0 ;;
            --?*=*) name=${1%%=*} value=${1#*=} && shift && set -- "$name" "$value" "$@" ;;
            --?*) ;;
            *) die "unexpected argument '$1'. Quote a list, as in --test_sets 'a b'; --help lists the options." ;;
        esac
        name=${1#--} && name=${name//-/_}
        shift
        if [[ ! $name =~ ^[a-z0-9_]+$ || " ${options:?} " != *" $name "* ]]; then
            # shellcheck disable=SC2086  # Word splitting is intended.
            die "unknown option --$name. Did you mean --$(find_closest_match "$name" $options help)?"
        fi

        if [ $# -gt 0 ] && [[ $1 != --* ]]; then
            value=$1 && shift
        elif [[ ${!name} =~ ^(true|false)$ ]]; then
            value=true
        else
            die "--$name needs a value; --help describes it."
        fi
        if [[ ${!name} =~ ^(true|false)$ && ! $value =~ ^(true|false)$ ]]; then
            die "--$name takes true or false, not '$value'."
        fi
        if is_option_given "$name" && [[ " ${repeatable_options:-} " == *" $name "* ]]; then
            value="${!name} $value"
        fi
        eval "$name=\$value"
        given_options="$given_options$name "
    done
}

parse_options "$@"
