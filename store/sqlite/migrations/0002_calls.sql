-- With GLOB as its condition, the planner scans the whole index for the last mark of one call.
DROP INDEX marks_unique;
CREATE UNIQUE INDEX marks_unique ON marks (name) WHERE substr(name, 1, 6) = 'pause:';
