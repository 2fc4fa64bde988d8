<?xml version="1.0"?>
<allocations>
  <queue name="root">
    <schedulingPolicy>drf</schedulingPolicy>
    <queue name="etl">
      <weight>2.5</weight>
      <minResources>10000 mb,0vcores</minResources>
      <maxResources>75% cpu, 50% memory</maxResources>
      <maxRunningApps>20</maxRunningApps>
      <queue name="nightly">
        <schedulingPolicy>FIFO</schedulingPolicy>
        <minResources>12.5%</minResources>
        <aclSubmitApps>etl</aclSubmitApps>
      </queue>
    </queue>
    <pool name="research" type="parent">
      <weight>0</weight>
      <maxResources>vcores=6, memory-mb=25%, yarn.io/gpu=50%, scratch=100</maxResources>
    </pool>
  </queue>
  <queueMaxResourcesDefault>20480 mb, 8 vcores</queueMaxResourcesDefault>
  <queuePlacementPolicy>
    <rule name="specified"/>
  </queuePlacementPolicy>
</allocations>
