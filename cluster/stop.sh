#!/usr/bin/env bash
# End what `ray up` started on one of your own machines. `ray down` runs it on each. Data and results stay.
source ~/optdom-env/profile
ray stop --force >/dev/null

# The machine may have restarted since the number was written, and given it to another program.
if server=$(cat ~/mlflow/server.pid 2>/dev/null) && ps -o args= -p "$server" | grep -q 'mlflow server'; then
  kill -KILL -- "-$server"
fi
# While the cluster's file is here, a sweep that is typed on this machine takes it for a head.
rm -f ~/mlflow/server.pid ~/ray_bootstrap_config.yaml ~/ray_bootstrap_key.pem
