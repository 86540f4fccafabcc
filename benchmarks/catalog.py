"""Every benchmark, by name."""

from benchmarks import cost, files, gpu, llama, planning, real, slots, tables, teams, throughput

DEFAULT = {
    "gpu": gpu.gpu,
    "handovers": slots.handovers,
    "capacity": slots.capacity,
    "prefixes": slots.prefixes,
    "throughput": throughput.throughput,
    "answers": throughput.large_answers,
    "reading": files.read,
    "proxy": files.through_proxy,
    "cost": cost.cost,
}
EXTRA = {
    "planning": planning.planning,
    "million": throughput.million,
    "tables": tables.tables,
    "real": real.real,
    "teams": teams.teams,
    "ordering": llama.ordering,
}
ALL = DEFAULT | EXTRA
