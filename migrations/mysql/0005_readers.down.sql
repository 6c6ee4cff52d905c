DROP TABLE IF EXISTS sqllock_readers;
