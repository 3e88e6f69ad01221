#compdef pmuagent
# Completes from the program's own help, so it knows every option.
local -a subcommands=(record report top stat trace daemon plan list doctor selftest)
local command=${${subcommands[(r)$words[2]]}:-record}
if (( ${words[(i)--]} < CURRENT )); then
  _default
elif [[ $PREFIX == -* ]]; then
  compadd -- $($words[1] $command --help | grep -oE -- '--[a-z][a-z-]+')
elif (( CURRENT == 2 )); then
  compadd -a subcommands
else
  _files
fi
