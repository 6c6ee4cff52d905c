DROP TABLE IF EXISTS sqllock_fences;
