DROP TABLE IF EXISTS sqllock_requests;
