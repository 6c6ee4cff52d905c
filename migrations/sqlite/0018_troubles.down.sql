DROP TABLE IF EXISTS sqllock_troubles;
