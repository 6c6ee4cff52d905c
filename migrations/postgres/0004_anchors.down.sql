DROP TABLE IF EXISTS sqllock_anchors;
