"""From machine events to each machine's presence and capacity over time."""

# One row per event, lasting until the machine's next. An event without a capacity takes the one
# before it or, failing that, the first after it. At one instant a REMOVE precedes the ADD that
# brings the machine back, unless the machine is new.
MACHINE_STATES = """
    WITH sized AS (
        SELECT machine, time, event,
            CASE WHEN cpu + memory IS NOT NULL THEN struct_pack(cpu, memory) END AS stated,
            CASE event WHEN 'ADD' THEN 1 WHEN 'UPDATE' THEN 2
                ELSE if(time = min(time) OVER (PARTITION BY machine), 3, 0) END AS step
        FROM {events}
    ), numbered AS (
        SELECT *, row_number() OVER (PARTITION BY machine ORDER BY time, step, stated) AS place
        FROM sized
    ), filled AS (
        SELECT machine, time AS start_time, place = 1 AS is_first,
            lead(time) OVER history AS end_time,
            last_value(nullif(event, 'UPDATE') IGNORE NULLS) OVER history
                IS DISTINCT FROM 'REMOVE' AS present,
            coalesce(
                last_value(stated IGNORE NULLS) OVER history,
                first_value(stated IGNORE NULLS) OVER (
                    history ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
            ) AS capacity
        FROM numbered WINDOW history AS (PARTITION BY machine ORDER BY place)
    )
    SELECT * EXCLUDE (capacity), capacity.cpu AS cpu, capacity.memory AS memory,
        NULL::DOUBLE AS gpu
    FROM filled"""
