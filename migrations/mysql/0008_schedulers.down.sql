DROP TABLE IF EXISTS sqllock_schedulers;
