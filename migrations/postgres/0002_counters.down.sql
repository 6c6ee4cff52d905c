DROP TABLE IF EXISTS sqllock_counters;
