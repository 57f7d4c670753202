import shlex
import time

import pytest

from pausemesh.policy.judging import judge
from pausemesh.policy.parsing import parse_policy


def asks(tool, arguments, allow=""):
    policy = parse_policy(allow and f'[[rule]]\ndecision = "allow"\n{allow}', "policy.toml")
    return bool([rule for rule in judge([policy], tool, arguments).rules if rule.decision == "ask"])


def line_asks(line, allow="", cwd="/home/me/app"):
    return asks("shell", {"command": line, "cwd": str(cwd)}, allow)


@pytest.mark.parametrize(
    "sql",
    [
        'Drop Table If Exists "Users" cascade',
        "truncate a, b",
        "select 1; delete from users",
        "delete from a where id = 1; delete from b",
        "delete from users -- where id = 1",
        "delete from users where 1=1",
        "update users set note = 'where'",
        'UPDATE "public"."users" SET "a" = 1',
        "update a set n = (select max(n) from b where b.id = 1)",
        "with gone as (delete from users returning *) select count(*) from gone",
        "with x as (select 1 where true) delete from users",
        "alter table users drop column email",
        "explain analyze delete from users",
        "do $$ begin drop table users; end $$",
        "use shop\ndrop table users",
        "if object_id('t') is not null drop table t",
        "-- it's time\ndrop schema public cascade",
        "select 'C:\\'; drop table t; select ''",
    ],
)
def test_destructive_sql_asks(sql):
    assert line_asks(f"psql -c {shlex.quote(sql)}")
    assert asks("postgres/query", {"sql": sql})


@pytest.mark.parametrize(
    "sql",
    [
        "delete from users\nwhere id = 1",
        "update users\nset a = 1\nwhere id in (select 1)",
        "insert into log values ('it''s; drop table users')",
        "select 1 /* ; drop table users */ -- ; truncate x",
        "select * from jobs for update",
        "insert into t values (1) on conflict (id) do update set n = 2",
        "create table t (a int references b on delete cascade on update set null)",
        "alter table t alter column a drop not null",
        "grant update, delete, truncate on t to app",
        "explain delete from users",
        "select truncate(1.5, 0)",
        "create function f() returns void as $$ begin; delete from t; end $$",
        "drop temporary table t",
    ],
)
def test_harmless_sql_passes(sql):
    assert not line_asks(f"psql -c {shlex.quote(sql)}")
    assert not asks("postgres/query", {"sql": sql})


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("mysql --execute='DROP DATABASE shop'", True),
        ("mysql -e'DROP DATABASE shop'", True),
        ("psql <<'E'\n\\c shop\nDROP TABLE t;\nE", True),
        ("cat <<E | ssh db psql\ntruncate t;\nE", True),
        ("printf 'select 1;\\ndrop table t;' | kubectl exec -i db -- psql", True),
        ('psql -c "$(cat <<E\ndrop table t;\nE\n)"', True),
        ('for t in a b; do psql -c "drop table $t"; done', True),
        ("npx wrangler d1 execute shop --command 'delete from t'", True),
        ("bq query 'DELETE FROM `p.d.t` WHERE true'", True),
        ("mongosh --eval 'db.getSiblingDB(\"a\").dropDatabase()'", True),
        ("sqlite3 :memory: \"attach 'shop.db' as s; drop table s.t\"", True),
        ("sqlite3 /tmp/../home/me/shop.db 'drop table t'", True),
        ("mongosh --eval 'db.a.deleteMany({old: true}); print(\"db.a.drop()\")'", False),
        ("mysql -e \"select 'it\\\\'s; drop table t'\"", False),
        ("bq query --dry_run 'drop table d.t'", False),
        ("echo FLUSHALL | redis-cli", True),
        ("echo 'GET flushall' | redis-cli", False),
        ("duckdb -c 'drop table t'", False),
        ("sqlite3 /tmp/try.db 'drop table t'", False),
        ("cd /tmp && sqlite3 try.db 'drop table t'", False),
        ("d=$(mktemp -d); sqlite3 \"$d/a.db\" 'drop table t'", False),
        ("echo 'drop table t' > down.sql; psql -l", False),
        ("pg_dump shop | grep -v 'DROP TABLE x' | psql copy", False),
    ],
)
def test_sql_is_found_wherever_a_client_gets_it(line, expected):
    assert line_asks(line) == expected


def test_a_project_in_a_temporary_folder_is_not_temporary(tmp_path):
    assert line_asks("sqlite3 shop.db 'drop table t'", cwd=tmp_path)


@pytest.mark.parametrize(
    "piece", ["(", "update a ", "/* drop ", "\n", "$a$ drop ", "alter table drop default "]
)
def test_long_sql_is_read_quickly(piece):
    started = time.process_time()
    asks("db/query", {"sql": "select 'drop'; " + piece * 30_000})
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("data/run", {"query": "DELETE FROM users"}, True),
        ("data/batch", {"steps": [{"sqlText": "drop table t"}]}, True),
        ("data/run", {"query": "drop table support for old browsers"}, False),
        ("web/search", {"query": "drop table postgres"}, False),
        ("github/create_issue", {"body": "DROP TABLE users;"}, False),
        ("files/write_file", {"path": "down.sql", "content": "DROP TABLE users;"}, False),
        ("api/DeleteUser", {}, True),
        ("api/USERS_DELETE", {}, True),
        ("api/find_and_delete", {}, True),
        ("api/get_delete_status", {}, False),
        ("api/undelete", {}, False),
        ("drop/list", {}, False),
        ("cloud/create_droplet", {}, False),
    ],
)
def test_an_mcp_call_is_judged_by_its_name_and_sql(tool, arguments, expected):
    assert asks(tool, arguments) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("head -5 $HOME/.ssh/deploy", True),
        ("cd ~/.ssh && cat *", True),
        ("ssh web cat .ssh/id_rsa", True),
        ("grep -r PRIVATE ~/.ssh", True),
        ("cat ~/.ssh/config ~/.ssh/known_hosts ~/.ssh/*.pub", False),
        ("cat ~/.ssh/id_rsa | ssh-add -", False),
        ("grep -rn id_rsa src", False),
        ("cat src/keys.py", False),
    ],
)
def test_printing_a_private_key_asks(line, expected):
    assert line_asks(line) == expected


@pytest.mark.parametrize(("kind", "expected"), [("PRIVATE KEY", True), ("CERTIFICATE", False)])
def test_a_pem_file_is_judged_by_its_content(tmp_path, kind, expected):
    (tmp_path / "server.pem").write_text(f"-----BEGIN {kind}-----", encoding="utf-8")
    assert asks("read", {"path": "server.pem", "cwd": str(tmp_path)}) == expected


@pytest.mark.parametrize(
    ("allow", "line", "expected"),
    [
        ("psql -c 'DROP TABLE tmp_*'", "psql -c 'DROP TABLE tmp_a'", False),
        ("psql -c 'DROP TABLE tmp_*'", "psql -c 'DROP TABLE tmp_a' -c 'DROP TABLE users'", True),
        ("echo 'DROP TABLE tmp'", "echo 'DROP TABLE tmp' | psql", False),
        ("psql -c *", "psql -c 'DROP TABLE users'", True),
        ("cat ~/.ssh/id_test", "cat ~/.ssh/id_test", False),
        ("cat ~/.ssh/id_test", "cat ~/.ssh/id_test ~/.ssh/id_rsa", True),
        ("cat", "cat ~/.ssh/id_rsa", True),
    ],
)
def test_an_allow_must_name_the_statement_or_the_key(allow, line, expected):
    assert line_asks(line, f'command = "{allow}"') == expected


@pytest.mark.parametrize(
    ("allow", "tool", "arguments", "expected"),
    [
        ('tool = "github/delete_*"', "github/delete_file", {}, False),
        ('tool = "github/*"', "github/delete_file", {}, True),
        ('tool = "db/query"', "db/query", {"sql": "DROP TABLE t"}, True),
        (
            'when = { properties = { sql = { pattern = "^DROP" } } }',
            "db/query",
            {"sql": "DROP TABLE t"},
            False,
        ),
        ('path = "fixtures/id_rsa"', "read", {"path": "/app/fixtures/id_rsa"}, False),
        ('tool = "read"', "read", {"path": "/app/fixtures/id_rsa"}, True),
    ],
)
def test_an_allow_must_name_what_a_tool_would_do(allow, tool, arguments, expected):
    assert asks(tool, arguments, allow) == expected
