DROP TABLE IF EXISTS sqllock_jobs;
