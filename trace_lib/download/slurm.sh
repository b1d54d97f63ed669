#!/bin/sh
# Exports a Slurm cluster's jobs, nodes and rules for `trace-lib ingest`. Run it on a login node.
set -eu
since=@SINCE@
out=@OUT@

stop() { echo "$*" >&2; exit 1; }
command -v sacct >/dev/null || stop "There is no sacct here. Run this on a login node."
[ -z "$(ls -A -- "$out" 2>/dev/null)" ] || stop "$out is not empty. Choose a new folder."

# These would narrow what the commands show, or change how they write it.
unset SINFO_PARTITION SLURM_CLUSTERS SLURM_TIME_FORMAT SQUEUE_ACCOUNT SQUEUE_PARTITION SQUEUE_USERS
export SLURM_BITSTR_LEN=0

private=$({ scontrol show config; sacctmgr show config; } 2>/dev/null | grep '^PrivateData' || true)
level=$(sacctmgr -n -P show user "$(id -un)" format=AdminLevel 2>/dev/null || true)
case "$(id -un):$level" in root:* | slurm:* | *:Admin* | *:Operator*) private= ;; esac
case $private in
*jobs*) stop "PrivateData hides other users' jobs from you. Ask an operator to run this." ;;
esac

mkdir -p -- "$out"
cd -- "$out"
trap 'rm -f .part' EXIT
first=$(date -d "$since" +%s)
last=$(date +%s)
zone=${TZ:-$(readlink -f /etc/localtime)}
zone=$(printf %s "${zone##*zoneinfo/}" | sed 's|^posix/||' | tr -cd 'A-Za-z0-9/_+-')

# Without -D, earlier attempts are missing. Without -s, so are jobs that never became eligible.
flags="-a -D -P --noconvert -s BF,CA,CD,DL,F,NF,OOM,PD,PR,R,RQ,RS,RV,S,TO"
fields=JobID,Cluster,User,Account,Partition,QOS,Priority,State,Submit,Eligible,Start,End,Elapsed
fields=$fields,Suspended,Timelimit,NNodes,NCPUS,ReqTRES,AllocTRES,NodeList,Constraints,TotalCPU
SLURM_TIME_FORMAT=%s sacct $flags -S "$since" -E now -o "$fields,JobName" >.part ||
    stop "sacct failed, and so nothing was exported."
# A job that is still held, or waits for another, shows only when it is asked for by its id.
squeue -a -h -t PD -o %A 2>/dev/null | xargs -n 1000 | tr ' ' , | while read -r ids; do
    [ -z "$ids" ] || SLURM_TIME_FORMAT=%s sacct -a -n -P --noconvert -j "$ids" -o "$fields,JobName"
done | awk -F'|' -v last="$last" '$8 == "PENDING" && ($10 == "Unknown" || $10 > last)' >>.part
mv .part jobs.txt
printf '{"format_version": 1, "since": %s, "until": %s, "timezone": "%s", "flags": "%s"}\n' \
    "$first" "$last" "$zone" "$flags" >export.json

# save FILE WHAT-WOULD-HIDE-IT COMMAND...
save() {
    file=$1 hidden=$2
    shift 2
    if ! echo "$private" | grep -Eq "$hidden" && "$@" >.part 2>/dev/null && [ -s .part ]; then
        mv .part "$file"
    else
        echo "Left out $file: you may not read all that \`$*\` shows." >&2
    fi
}
save nodes.txt 'nodes|partitions' sinfo -a -N -o '%N|%P|%c|%m|%G|%f'
save config.txt nothing scontrol show config
save partitions.txt partitions scontrol -a -o show partition
save qos.txt nothing sacctmgr -P show qos
limits=GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,GrpTRESRunMins,MaxJobs,MaxTRES,MaxSubmit,MaxWall
save assoc.txt 'users|accounts' sacctmgr -P show assoc \
    "format=Cluster,Account,User,Partition,Share,Priority,$limits,QOS,ParentName"
