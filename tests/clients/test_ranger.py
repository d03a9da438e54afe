"""Importing Apache Ranger's Hive policies."""

import json

import pytest

from users import refused

TABLES = """
CREATE DATABASE dw; CREATE DATABASE hr;
CREATE TABLE dw.customer (id INT, country STRING, name STRING, card STRING, mail STRING, born DATE, pay INT);
INSERT INTO dw.customer
VALUES (1, 'US', 'Ann 李 7', '4111-1234', 'abc', DATE '1980-05-17', 5), (2, 'CN', 'B', '', '', NULL, 6);
CREATE TABLE hr.staff (id INT, pay INT); INSERT INTO hr.staff VALUES (1, 5);
CREATE USER ann PASSWORD 'ann-secret'; CREATE USER bo PASSWORD 'bo-secret'
"""


def item(*accesses, users=(), groups=(), **more):
    allowed = [{"type": kind, "isAllowed": True} for kind in accesses or ["select"]]
    return {"accesses": allowed, "users": users, "groups": groups, "roles": [], "conditions": []} | more


def policy(name, place, **more):
    levels = zip(["database", "table", "column"], place.split("."), strict=False)
    resources = {level: {"values": names.split(","), "isExcludes": False} for level, names in levels}
    return {
        "service": "cm_hive",
        "serviceType": "hive",
        "name": name,
        "isEnabled": True,
        "resources": resources,
    } | more


def mask(column, kind, **more):
    items = [
        item(users=["bo"], dataMaskInfo={"dataMaskType": "MASK_NONE"}),
        item(groups=["public"], dataMaskInfo={"dataMaskType": kind} | more),
    ]
    return policy(f"mask {column}", f"dw.customer.{column}", policyType=1, dataMaskPolicyItems=items)


def row_filter(place, expression, **whom):
    items = [item(rowFilterInfo={"filterExpr": expression}, **whom)]
    return policy(f"filter {place}", place, policyType=2, rowFilterPolicyItems=items)


@pytest.fixture
def load(root):
    root.sql(TABLES)

    def run(*policies, more=""):
        export = {"metaDataInfo": {"Ranger apache version": "2.4.0"}, "policies": policies}
        (root.folder / "ranger.json").write_text("\ufeff" + json.dumps(export), encoding="utf-8")
        report = root.sql(f"CALL sys.import_ranger_policies(file => 'ranger.json'{more})")
        return {name: (outcome, cause) for name, outcome, cause in report}

    return run


def test_grants_filters_and_masks_are_carried_over(root, load):
    policies = [
        policy("analysts", "dw.*.*", policyItems=[item(users=["bo"], groups=["Analysts"])]),
        policy("staff ids", "hr.staff.id", policyItems=[item(users=["ann", "newcomer"])]),
        policy("later", "hr.coming.*", policyItems=[item("select", "update", users=["ann"])]),
        row_filter("dw.customer", 'country = "US"', groups=["analysts"]),
        mask("name", "MASK"),
        mask("card", "MASK_SHOW_LAST_4"),
        mask("mail", "MASK_HASH"),
        mask("born", "MASK_DATE_SHOW_YEAR"),
        mask("pay", "CUSTOM", valueExpr="{col} * 0"),
    ]
    foreseen = load(*policies, more=", dry_run => true")
    assert root.sql("SHOW ROLES") == [] and load(*policies) == foreseen
    # He could be an analyst, for all that the export says.
    assert "held back from bo" in foreseen["analysts"][1]
    refused(root.login("bo"), "SELECT id FROM dw.customer")
    root.sql("GRANT analysts TO ann")
    assert set(load(*policies).values()) == {("carried over", None)}
    ann, digest = root.login("ann"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert ann.sql("SELECT * FROM dw.customer") == [
        [1, "US", "Xxx x n", "xxxx-1234", digest, "1980-01-01", 0]
    ]
    assert root.login("bo").sql("SELECT name, pay FROM dw.customer ORDER BY id") == [
        ["Ann 李 7", 5],
        ["B", 6],
    ]
    assert ann.sql("SELECT id FROM hr.staff") == [[1]]
    refused(ann, "SELECT pay FROM hr.staff")
    root.sql("CREATE TABLE hr.coming (id INT)")
    ann.sql("INSERT INTO hr.coming VALUES (1)")
    assert len(root.sql("SHOW POLICIES")) == 6


def test_what_cannot_be_carried_over_is_named_and_gives_nobody_more(root, load):
    everyone = [item(users=["ann", "bo"])]
    report = load(
        policy("all of hr", "hr.*.*", policyItems=everyone),
        policy("not ann", "hr.st*.pay", denyPolicyItems=[item(users=["ann"])]),
        policy("customers", "dw.customer.*", policyItems=everyone),
        row_filter("dw.customer", "hive_only(country)", users=["bo"]),
        policy("pattern", "dw_*.*.*", policyItems=everyone),
        policy("off", "*.*.*", policyItems=everyone, isEnabled=False),
        policy("weekdays", "*.*.*", policyItems=everyone, validitySchedules=[{"startTime": "2026/01/01"}]),
        policy("office", "*.*.*", policyItems=[item(users=["ann"], conditions=[{"type": "ip-range"}])]),
        policy("locks", "hr.staff.*", policyItems=[item("lock", users=["ann"])]),
        policy("urls", "") | {"resources": {"url": {"values": ["*"]}}, "policyItems": everyone},
    )
    for name, outcome, cause in [
        ("all of hr", "partly carried over", "held back from ann, since 'not ann'"),
        ("not ann", "not carried over", "no denials"),
        ("customers", "partly carried over", "held back from bo"),
        ("filter dw.customer", "not carried over", "hive_only"),
        ("pattern", "not carried over", "'dw_*' is a pattern"),
        ("off", "not carried over", "disabled"),
        ("weekdays", "not carried over", "certain times"),
        ("office", "not carried over", "conditions"),
        ("locks", "not carried over", "no privilege lock"),
        ("urls", "not carried over", "url"),
    ]:
        assert report[name][0] == outcome and cause in report[name][1], report[name]
    assert [row[:3] for row in root.sql("SHOW GRANTS") if row[0] != "root"] == [
        ["ann", "SELECT", "dw.customer"],
        ["bo", "SELECT", "hr.*"],
    ]
    zones = json.dumps([policy("a", "*.*.*"), policy("b", "hr.*.*", zoneName="hr")])
    assert "security zones" in root.refusal(f"CALL sys.import_ranger_policies('{zones}')")
    assert "not an export of Ranger" in root.refusal("CALL sys.import_ranger_policies('{}')")
