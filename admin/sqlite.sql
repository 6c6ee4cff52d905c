-- name: describe()
SELECT 'SQLite', sqlite_version(), synchronous >= 2, 'journal_mode=' || journal_mode || ' synchronous=' || synchronous
FROM pragma_synchronous, pragma_journal_mode;
