<?xml version="1.0"?>
<configuration>
  <property>
    <name>yarn.resource-types</name>
    <value>yarn.io/gpu, scratch</value>
  </property>
  <property>
    <name>yarn.resource-types.memory-mb.maximum-allocation</name>
    <value>16384</value>
  </property>
  <property>
    <name>yarn.resource-types.yarn.io/gpu.maximum-allocation</name>
    <value>2</value>
  </property>
  <property>
    <name>yarn.resource-types.scratch.units</name>
    <value>G</value>
  </property>
  <property>
    <name>yarn.resource-types.scratch.minimum-allocation</name>
    <value>1</value>
  </property>
</configuration>
